"""Draws the known and unknown classes, and the photos for the flow and for the test."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from gpify_ros.confidence.evidence import MIN_PER_CLASS
from gpify_ros.dataset import Dataset, class_folders, distinct_photos
from gpify_ros.errors import InputError
from gpify_ros.images.photos import find_photos
from gpify_ros.progress import Report


@dataclass(frozen=True)
class Sizes:
    known_classes: int
    unknown_classes: int
    flow_photos: int
    test_photos: int


@dataclass(frozen=True)
class Split:
    training: Dataset
    flow: Dataset
    test: Dataset
    unknown: Dataset


def draw_split(folder: Path, sizes: Sizes, seed: int, report: Report) -> Split:
    """The backbone learns from `train`. All other photos come from `val`, or else `test`."""
    other = next((folder / name for name in ("val", "test") if (folder / name).is_dir()), None)
    if other is None or not (folder / "train").is_dir():
        raise InputError(f"{folder} lacks train/ or val/: give both, with a folder for each class")
    in_train, in_other = ({h.name for h in class_folders(f)} for f in (folder / "train", other))
    names, count = sorted(in_train & in_other), sizes.known_classes
    if len(names) < count + sizes.unknown_classes:
        raise InputError(
            f"{folder} has {len(names)} classes in both train/ and {other.name}/, too few for "
            f"{count} and {sizes.unknown_classes}: lower --known-classes or --unknown-classes"
        )
    drawn = np.random.default_rng(seed).permutation(names).tolist()
    known, unknown = sorted(drawn[:count]), sorted(drawn[count : count + sizes.unknown_classes])
    classes = (*known, *unknown)
    homes = [*((folder / "train", name) for name in known), *((other, name) for name in classes)]
    photos = [(p, classes.index(name)) for home, name in homes for p in find_photos(home / name)]
    # One pass, so that no photo is on two sides. ImageNet files some photos under two classes.
    found = distinct_photos(classes, photos, report, first_class_wins=True)
    is_known = np.array(found.labels) < count
    trains = np.array([path.is_relative_to(folder / "train") for path in found.paths], bool)
    flow, test = _flow_and_test(found, np.flatnonzero(is_known & ~trains), sizes, seed)
    parts = [found.only(chosen) for chosen in (trains, flow, test)]
    if 0 in parts[0].photos_per_class[:count] or is_known.all():
        raise InputError(f"{folder} has class folders with no photos: remove them")
    named = (Dataset(tuple(known), part.paths, part.labels, part.digests) for part in parts)
    return Split(*named, unknown=found.only(~is_known))  # type: ignore[misc]


def _flow_and_test(found: Dataset, spare: np.ndarray, sizes: Sizes, seed: int) -> list[np.ndarray]:
    if len(spare) < sizes.flow_photos + sizes.test_photos:
        raise InputError(
            f"the known classes have {len(spare)} photos outside train/, too few for "
            f"{sizes.flow_photos} and {sizes.test_photos}: lower --flow-photos or --test-photos"
        )
    labels = np.array(found.labels)
    too_few = InputError(
        f"each known class needs {MIN_PER_CLASS} photos for the flow and one for the test: "
        "raise --flow-photos or --test-photos, or lower --known-classes"
    )
    try:
        flow, test = train_test_split(
            spare,
            train_size=sizes.flow_photos,
            test_size=sizes.test_photos,
            stratify=labels[spare],
            random_state=seed,
        )
    except ValueError as error:
        raise too_few from error
    if np.bincount(labels[flow], minlength=sizes.known_classes).min() < MIN_PER_CLASS:
        raise too_few
    return [np.isin(np.arange(len(labels)), part) for part in (flow, test)]
