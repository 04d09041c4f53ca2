"""Finds and reads photo files."""

import os
from pathlib import Path

import numpy as np

from gpify_ros.images.codecs import decode_picture
from gpify_ros.images.pixels import BadImageError

MAX_FILE_BYTES = 2**30
# The last three cannot be decoded. They are listed so that they are reported, not passed over.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".gif"),
    *(".heic", ".heif", ".avif"),
}


def is_litter(name: str) -> bool:
    """Hidden files, and the thumbnail folders that macOS archives and network drives add."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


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
        return decode_picture(path.read_bytes(), upright=True, enough=enough)
    except OSError as error:
        raise BadImageError(f"cannot read {path}: {error.strerror}") from error
    except BadImageError as error:
        raise BadImageError(f"cannot read {path}: {error}") from error
