"""Finds the contrast under which a frame is too blank to show each class.

The flow nearly always finds a covered lens, but some networks give one the features of a class.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from gpify_ros.dataset import Dataset
from gpify_ros.images.contrast import contrast
from gpify_ros.images.photos import read_photo
from gpify_ros.model.framing import framed
from gpify_ros.model.manifest import Preprocessing
from gpify_ros.threads import READERS, threaded_map

BLANK = 4.0  # In grey levels.
PHOTOS = 20


def least_contrasts(dataset: Dataset, preprocessing: Preprocessing) -> tuple[float, ...]:
    """A class that is itself nearly blank, such as an empty belt, gets a lower one."""
    members = defaultdict(list)
    for path, label in zip(dataset.paths, dataset.labels, strict=True):
        members[label].append(path)

    def least(paths: list[Path]) -> float:
        photos = (read_photo(p, preprocessing.enough) for p in paths[:: len(paths) // PHOTOS or 1])
        found = [contrast(framed(rgb, preprocessing)[0]) for rgb in photos]
        return min(BLANK, round(float(np.quantile(found, 0.25)) / 2, 2)) if found else BLANK

    by_class = [members[label] for label in range(len(dataset.classes))]
    return tuple(threaded_map(least, by_class, READERS))
