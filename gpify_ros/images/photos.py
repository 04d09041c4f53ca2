"""Finds and reads photo files."""

import os
from pathlib import Path

import numpy as np

from gpify_ros.images.codecs import decode_picture
from gpify_ros.images.pixels import BadImageError

MAX_FILE_BYTES = 2**30
# The last row cannot be decoded. They are listed so that they are reported, not passed over.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pnm"),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2"),
}
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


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


def read_photo(path: Path, enough: int | None = None) -> np.ndarray:
    """The photo as a viewer shows it. A JPEG may come smaller, with sides of `enough` or more."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadImageError("the file is over the limit of 1 GiB")
        if not path.is_file():
            raise BadImageError("it is not an ordinary file")
        return decode_picture(path.read_bytes(), upright=True, enough=enough)
    except OSError as error:
        raise BadImageError(f"cannot read {path}: {error.strerror}") from error
    except BadImageError as error:
        raise BadImageError(f"cannot read {path}: {error}") from error
