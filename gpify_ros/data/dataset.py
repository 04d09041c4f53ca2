"""Folders of photos: their classes, their recordings, and the checks before any time is spent."""

import hashlib
import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from gpify_ros.confidence.evidence import FOLDS, MIN_PER_CLASS
from gpify_ros.decision import is_reserved, means_unknown, means_unlabelled
from gpify_ros.errors import NAMED, BadImageError, InputError, listed
from gpify_ros.images.decode import full_size
from gpify_ros.images.photos import (
    FINGERPRINT_DECODE_SIZE,
    FINGERPRINT_LENGTH,
    SUFFIXES,
    find_photos,
    fingerprint,
    is_litter,
    read_photo,
)
from gpify_ros.images.preprocessing import Region
from gpify_ros.parallel import READERS, ProgressCallback, threaded_map, tracked

_log = logging.getLogger(__name__)
DIGEST_BYTES = 12
UNKNOWN = -1
"""The label of an unknown photo."""
UNKNOWN_FOLDER = "_unknown"
_SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")
# The name carries the recording and the time, so they survive a move to another class.
_EXTRACTED = re.compile(r"(?P<recording>.+)@(?P<seconds>\d+\.\d{3})s-\w+")
_DECLINED = re.compile(r"(\d{8})-(\d\d)(\d\d)(\d\d)-[0-9a-f]{6}")


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    paths: tuple[Path, ...]
    labels: tuple[int, ...]
    digests: tuple[bytes, ...]
    fingerprints: np.ndarray = field(
        default_factory=lambda: np.zeros((0, FINGERPRINT_LENGTH)), compare=False
    )

    @property
    def photos_per_class(self) -> tuple[int, ...]:
        counts = Counter(self.labels)
        return tuple(counts[label] for label in range(len(self.classes)))

    def only(self, chosen: Collection[bool]) -> "Dataset":
        return Dataset(
            self.classes,
            paths=tuple(compress(self.paths, chosen)),
            labels=tuple(compress(self.labels, chosen)),
            digests=tuple(compress(self.digests, chosen)),
            fingerprints=np.reshape(
                list(compress(self.fingerprints, chosen)), (-1, FINGERPRINT_LENGTH)
            ),
        )


def photo_name(recording: str, milliseconds: int, tag: str) -> str:
    return f"{recording}@{milliseconds / 1000:09.3f}s-{tag}.jpg"


def recorded_at(path: Path) -> tuple[str, float] | None:
    """The recording and the seconds that the name of an extracted or a declined frame gives."""
    if extracted := _EXTRACTED.fullmatch(path.stem):
        return extracted["recording"], float(extracted["seconds"])
    if saved := _DECLINED.fullmatch(path.stem):
        return saved[1], 3600.0 * int(saved[2]) + 60 * int(saved[3]) + int(saved[4])
    return None


def scan_dataset(folder: Path, report: ProgressCallback, minimum: int = MIN_PER_CLASS) -> Dataset:
    """Every photo is readable and counted once, and every class has enough of them."""
    homes = class_folders(folder)
    if len(homes) == 1:
        raise InputError(f"{folder} has only one class, {homes[0].name}: add at least one more")
    photos = [(path, label) for label, home in enumerate(homes) for path in _class_photos(home)]
    dataset = distinct_photos(tuple(map(_class_name, homes)), photos, report)
    counts = zip(homes, dataset.photos_per_class, strict=True)
    if short := [f"{home} has {count}" for home, count in counts if count < minimum]:
        raise InputError(
            f"too few photos: {listed(short)}. A class needs at least {minimum} different "
            "ones: add photos, or remove the class"
        )
    return dataset


def scan_known(folder: Path, classes: tuple[str, ...], report: ProgressCallback) -> Dataset:
    """Photos of some or all of a model's classes."""
    photos = []
    for home in class_folders(folder):
        if _class_name(home) not in classes:
            raise InputError(
                f"{home} is not one of the model's classes ({listed(list(classes))}): "
                "rename it, or move it out and give it to --unknown"
            )
        photos += [(path, classes.index(_class_name(home))) for path in _class_photos(home)]
    if not photos:
        raise InputError(f"{folder} holds no photos: add JPEG or PNG files to its class folders")
    return distinct_photos(classes, photos, report)


def scan_unknown(folders: Sequence[Path], known: Dataset, report: ProgressCallback) -> Dataset:
    """The photos in these folders, at any depth. None of them may be a known photo too."""
    photos = []
    for folder in folders:
        if not (found := find_photos(folder) if folder.is_dir() else []):
            what = "holds no photos" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {what}: give --unknown a folder of photos")
        photos += [(path, UNKNOWN) for path in found]
    unknown = distinct_photos((), photos, report, "Checking unknown photos")
    twins = dict(zip(known.digests, known.paths, strict=True))
    for digest, path in zip(unknown.digests, unknown.paths, strict=True):
        if digest in twins and twins[digest].resolve() == path.resolve():
            raise InputError(f"{path} is both known and under --unknown: keep the folders apart")
        if digest in twins:
            raise InputError(f"{twins[digest]} and {path} are the same photo: keep only one")
    return unknown


def with_own_unknowns(folder: Path, others: Sequence[Path]) -> list[Path]:
    """A folder beside the classes with a name such as `unknown` holds unknown things."""
    given = set(map(Path.resolve, others))
    own = [
        entry
        for entry in sorted(folder.glob("*/"))
        if entry.is_dir() and means_unknown(entry.name) and not is_litter(entry.name)
        if find_photos(entry) and entry.resolve() not in given
    ]
    return [*own, *others]


def reserved_folders(folder: Path) -> tuple[str, ...]:
    """The names of the folders that are no class here, although other tools train on them."""
    return tuple(
        _class_name(each) for each in folder.iterdir() if each.is_dir() and is_reserved(each.name)
    )


def distinct_photos(
    classes: tuple[str, ...],
    photos: list[tuple[Path, int]],
    report: ProgressCallback,
    stage: str = "Checking photos",
    first_class_wins: bool = False,
) -> Dataset:
    pending = threaded_map(_digest, [path for path, _ in photos], READERS)
    outcomes = list(tracked(pending, len(photos), stage, report))
    unreadable = [str(outcome) for outcome in outcomes if isinstance(outcome, BadImageError)]
    _refuse_all(unreadable, "Replace or remove what cannot be read")

    read = [outcome for outcome in outcomes if isinstance(outcome, tuple)]
    digests, fingerprints = [digest for digest, _ in read], dict(read)
    distinct: dict[bytes, tuple[Path, int]] = {}
    twins = []
    for digest, (path, label) in zip(digests, photos, strict=True):
        first, first_label = distinct.setdefault(digest, (path, label))
        if first_label != label and not first_class_wins:
            twins.append(f"{first} and {path} are the same photo")
    _refuse_all(twins, "Keep each photo in one class")
    if copies := len(photos) - len(distinct):
        _log.warning("Exact copies of other photos are left out: %d.", copies)
    return Dataset(
        classes=classes,
        paths=tuple(path for path, _ in distinct.values()),
        labels=tuple(label for _, label in distinct.values()),
        digests=tuple(distinct),
        fingerprints=np.reshape(
            [fingerprints[digest] for digest in distinct], (-1, FINGERPRINT_LENGTH)
        ),
    )


def _refuse_all(problems: list[str], way_out: str) -> None:
    """The error names the first few, and the log the rest, so that one run finds them all."""
    for problem in problems[NAMED:]:
        _log.warning("%s.", problem)
    if problems:
        raise InputError(f"{listed(problems)}. {way_out}")


def class_folders(folder: Path) -> list[Path]:
    layout = f"put each class's photos in a folder of its own, as {folder / 'CLASS' / '1.jpg'}"
    if not folder.is_dir():
        what = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {what}: {layout}")
    entries = sorted(entry for entry in folder.iterdir() if not is_litter(entry.name))
    folders = [entry for entry in entries if entry.is_dir() and not is_reserved(entry.name)]
    if not folders:
        what = "has no class folders" if entries else "is empty"
        raise InputError(f"{folder} {what}: {layout}")
    _refuse_splits(folder, folders)
    if unsorted := [each.name for each in entries if each.is_dir() and means_unlabelled(each.name)]:
        _log.warning(
            "These folders are left out, because their names say that nobody has labelled them: "
            "%s. Rename any that is a real class.",
            listed(unsorted),
        )
    for home in folders:
        if not home.name.isprintable():
            raise InputError(f"the class name {home.name!r} is not printable: rename the folder")
    if loose := [
        entry.name for entry in entries if entry.is_file() and entry.suffix.lower() in SUFFIXES
    ]:
        _log.warning("Photos outside the class folders are left out: %s.", listed(loose))
    return folders


def _class_photos(home: Path) -> list[Path]:
    """Without those in a subfolder whose name says that they may show something else."""
    photos = find_photos(home)
    folders = {path.parent for path in photos}
    doubtful = {each for each in folders if any(map(is_reserved, each.relative_to(home).parts))}
    if doubtful:
        names = listed(sorted(map(str, doubtful)))
        _log.warning("These folders are left out, because their names say no class: %s.", names)
    return [path for path in photos if path.parent not in doubtful]


def _refuse_splits(folder: Path, homes: list[Path]) -> None:
    """One such name among others may be a class, as the train that runs on rails is."""
    splits = [home for home in homes if home.name.lower() in _SPLITS]
    nested = any(entry.is_dir() for home in splits for entry in home.iterdir())
    if len(splits) > 1 or (nested and splits == homes):
        raise InputError(
            f"{folder} holds splits, not classes: give one of them, such as "
            f"{min(splits, key=lambda home: _SPLITS.index(home.name.lower()))}"
        )


def _class_name(home: Path) -> str:
    """macOS spells an accent as a letter of its own, and a keyboard does not."""
    return unicodedata.normalize("NFC", home.name)


def _digest(path: Path) -> tuple[bytes, np.ndarray] | BadImageError:
    try:
        rgb = read_photo(path, FINGERPRINT_DECODE_SIZE)
    except BadImageError as error:
        return error
    return hashlib.sha256(path.read_bytes()).digest()[:DIGEST_BYTES], fingerprint(rgb)


def recording_numbers(folder: Path, dataset: Dataset, by_subfolder: bool) -> list[int] | None:
    """A group for each photo, or None if no photo names its recording.

    One recording may show several classes. A class that has only one is cut into blocks of time.
    The photos of a class that name none count as one more recording.
    """
    groups: list[tuple[str, object]] = []
    times: dict[int, float] = {}
    for index, (path, label) in enumerate(zip(dataset.paths, dataset.labels, strict=True)):
        place = path.relative_to(folder).parts[1:-1]
        if extracted := recorded_at(path):
            times[index] = extracted[1]
        if by_subfolder and place:
            groups.append(("folder", place[0]))
        else:
            groups.append(("bag", extracted[0]) if extracted else ("loose", label))
    if by_subfolder and all(kind != "folder" for kind, _ in groups) and not times:
        raise InputError(
            f"{folder} has no recordings: put each one's photos in a folder of its own, as "
            f"{folder / 'CLASS' / 'RECORDING' / '1.jpg'}, or leave out --recordings"
        )
    if all(kind == "loose" for kind, _ in groups):
        return None
    members, single = defaultdict(list), []
    for index, label in enumerate(dataset.labels):
        members[label].append(index)
    for label, photos in members.items():
        if len({groups[index] for index in photos}) > 1:
            continue
        single.append(dataset.classes[label])
        if times.keys() >= set(photos):
            for rank, index in enumerate(sorted(photos, key=times.__getitem__)):
                groups[index] = ("block", (label, rank * FOLDS // len(photos)))
    if single:
        _log.warning(
            "These classes have one recording, which has to be split, so the estimates will "
            "flatter them: %s. Record each again, elsewhere.",
            ", ".join(single[:20]),
        )
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    return [numbers[group] for group in groups]


def region_of(box: Sequence[float], photos: Sequence[Path]) -> Region:
    """A box in pixels means one thing only if all the photos have one size."""
    if max(box) <= 1:
        return Region(*box)
    width, height = first = full_size(read_photo(photos[0], min_decode_size=1))
    sides = (width, height, width, height)
    region = Region(*(value / side for value, side in zip(box, sides, strict=True)))
    shapes = threaded_map(
        lambda path: full_size(read_photo(path, min_decode_size=1)), photos, READERS
    )
    for path, shape in zip(photos, shapes, strict=True):
        if shape != first:
            raise InputError(
                f"--roi is in pixels, but {photos[0]} and {path} differ in size: "
                "give it as shares of the frame, such as 0.25,0.5,0.5,0.5"
            )
    return region
