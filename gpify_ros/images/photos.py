"""Finds and reads photo files, and knows a photo again after it was saved anew."""

import hashlib
import os
from pathlib import Path

import cv2
import numpy as np

from gpify_ros.errors import BadImageError
from gpify_ros.images.decode import decode_picture

MAX_FILE_BYTES = 2**30
# The last row cannot be decoded. They are listed so that they are reported, not passed over.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pnm"),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2"),
}
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")

# These are part of the model format: stored fingerprints mean nothing if they change.
SIDE, FINGERPRINT_LENGTH = 16, 64
FINGERPRINT_DECODE_SIZE = 128
# In grey levels. Saving anew moves a fingerprint by 0.2 to 2.4.
SAME_PHOTO = 2.4
STANDS_OUT = 0.7

_VALUES = 3 * SIDE * SIDE
_BITS = np.frombuffer(
    hashlib.shake_128(b"gpify_ros").digest(_VALUES * FINGERPRINT_LENGTH // 8), np.uint8
)
_PROJECTION = (2.0 * np.unpackbits(_BITS) - 1).reshape(_VALUES, FINGERPRINT_LENGTH) / np.sqrt(
    _VALUES * FINGERPRINT_LENGTH
)


def is_litter(name: str) -> bool:
    """Hidden files, and the folders that archives and drives add."""
    return name.startswith(".") or name in _LITTER


def find_photos(folder: Path) -> list[Path]:
    """Every photo under a folder, at any depth and through links, in sorted order."""

    def fail(error: OSError) -> None:
        raise error

    photos, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_litter(name))
        photos += [Path(parent, name) for name in files if not is_litter(name)]
    return sorted(path for path in photos if path.suffix.lower() in SUFFIXES)


def read_photo(path: Path, min_decode_size: int | None = None) -> np.ndarray:
    """The photo as a viewer shows it. A JPEG may come smaller, down to `min_decode_size`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadImageError("the file is over the limit of 1 GiB")
        if not path.is_file():
            raise BadImageError("it is not an ordinary file")
        return decode_picture(path.read_bytes(), upright=True, min_decode_size=min_decode_size)
    except OSError as error:
        raise BadImageError(f"cannot read {path}: {error.strerror}") from error
    except BadImageError as error:
        raise BadImageError(f"cannot read {path}: {error}") from error


def fingerprint(rgb: np.ndarray) -> np.ndarray:
    """Random projections of a thumbnail, too few to draw it from.

    The distance between two fingerprints estimates the thumbnails' root mean square difference.
    """
    cells = cv2.resize(np.asarray(rgb), (8 * SIDE, 8 * SIDE), interpolation=cv2.INTER_AREA)
    thumbnail = cells.reshape(SIDE, 8, SIDE, 8, 3).mean((1, 3))
    return np.asarray(thumbnail.ravel() @ _PROJECTION, np.float32)


def are_copies(fingerprints: np.ndarray, of: np.ndarray) -> np.ndarray:
    """Marks each of the first that is the same photo as one of the second.

    A fixed camera gives many photos that are about equally close, so one must stand out.
    """
    if len(of) < 2:
        return np.asarray((np.linalg.norm(fingerprints[:, None] - of, axis=-1) < SAME_PHOTO).any(1))
    from sklearn.neighbors import NearestNeighbors

    nearest, second = NearestNeighbors(n_neighbors=2).fit(of).kneighbors(fingerprints)[0].T
    return np.asarray((nearest < SAME_PHOTO) & (nearest <= STANDS_OUT * second))
