"""Checks a `PHOTOS/<class>/*` folder before any time is spent on it."""

import hashlib
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gpify_ros.confidence.evidence import MIN_PER_CLASS
from gpify_ros.errors import InputError
from gpify_ros.images.photos import SUFFIXES, find_photos, is_litter, read_photo
from gpify_ros.images.pixels import BadImageError
from gpify_ros.progress import Report, tracked

_log = logging.getLogger(__name__)
_NAMED = 5
_READERS = 4


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    paths: tuple[Path, ...]
    labels: tuple[int, ...]

    @property
    def photos_per_class(self) -> tuple[int, ...]:
        counts = Counter(self.labels)
        return tuple(counts[label] for label in range(len(self.classes)))


def scan_dataset(folder: Path, report: Report) -> Dataset:
    """Every photo is readable and counted once, and every class has enough of them."""
    class_folders = _class_folders(folder)
    photos = [(path, i) for i, home in enumerate(class_folders) for path in find_photos(home)]
    pool = ThreadPoolExecutor(_READERS)
    try:
        outcomes = pool.map(_digest, [path for path, _ in photos])
        digests = list(tracked(outcomes, len(photos), "Checking photos", report))
    finally:
        pool.shutdown(cancel_futures=True)
    if unreadable := [str(digest) for digest in digests if isinstance(digest, BadImageError)]:
        raise InputError(f"{_listed(unreadable)}. Replace or remove what cannot be read")

    distinct: dict[object, tuple[Path, int]] = {}
    for digest, (path, label) in zip(digests, photos, strict=True):
        first, first_label = distinct.setdefault(digest, (path, label))
        if first_label != label:
            raise InputError(f"{first} and {path} are the same photo: keep it in one class")
    if copies := len(photos) - len(distinct):
        _log.warning("Exact copies of other photos are left out: %d.", copies)

    dataset = Dataset(
        classes=tuple(home.name for home in class_folders),
        paths=tuple(path for path, _ in distinct.values()),
        labels=tuple(label for _, label in distinct.values()),
    )
    counts = zip(class_folders, dataset.photos_per_class, strict=True)
    if short := [f"{home} has {count}" for home, count in counts if count < MIN_PER_CLASS]:
        raise InputError(
            f"too few photos: {_listed(short)}. A class needs at least {MIN_PER_CLASS} different "
            "ones: add photos, or remove the class"
        )
    return dataset


def _class_folders(folder: Path) -> list[Path]:
    layout = f"put each class's photos in a folder of its own, as {folder / 'CLASS' / '1.jpg'}"
    if not folder.is_dir():
        what = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {what}: {layout}")
    entries = sorted(entry for entry in folder.iterdir() if not is_litter(entry.name))
    folders = [entry for entry in entries if entry.is_dir()]
    if not folders:
        what = "has no class folders" if entries else "is empty"
        raise InputError(f"{folder} {what}: {layout}")
    for home in folders:
        if home.name.lower() == "train" and any(entry.is_dir() for entry in home.iterdir()):
            raise InputError(f"{folder} holds splits, not classes: train on {home}")
        if not home.name.isprintable():
            raise InputError(f"the class name {home.name!r} is not printable: rename the folder")
    if len(folders) == 1:
        raise InputError(f"{folder} has only one class, {folders[0].name}: add at least one more")
    if loose := [
        entry.name for entry in entries if entry.is_file() and entry.suffix.lower() in SUFFIXES
    ]:
        _log.warning("Photos outside the class folders are left out: %s.", _listed(loose))
    return folders


def _digest(path: Path) -> bytes | BadImageError:
    try:
        read_photo(path, draft=True)
    except BadImageError as error:
        return error
    return hashlib.sha256(path.read_bytes()).digest()


def _listed(items: list[str]) -> str:
    more = [f"and {len(items) - _NAMED} more"] if len(items) > _NAMED else []
    return "; ".join(items[:_NAMED] + more)
