"""Where output may go, and how a new file gets there."""

import os
from pathlib import Path

from gpify_ros.errors import InputError


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def check_writable(folder: Path) -> None:
    nearest = nearest_existing(folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}: choose another output folder")


def check_outside(folder: Path, photos: Path) -> None:
    if photos.resolve() in folder.resolve().parents:
        raise InputError(f"{folder} would become a class of {photos}: choose a folder outside it")


def write_new(path: Path, data: bytes, durable: bool = False) -> None:
    """The file appears whole or not at all. Until then it is hidden, so no search finds it.

    `durable` makes that hold through a power loss too.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
