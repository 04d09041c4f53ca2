"""Refuses a bad output folder before any long work."""

import os
from pathlib import Path

from gpify_ros.errors import InputError


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}: choose another output folder")


def check_outside(folder: Path, photos: Path) -> None:
    if photos.resolve() in folder.resolve().parents:
        raise InputError(f"{folder} would become a class of {photos}: choose a folder outside it")
