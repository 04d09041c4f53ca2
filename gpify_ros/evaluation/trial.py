"""The photos that a model is evaluated on."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from gpify_ros.dataset import UNKNOWN, Dataset, scan_known, scan_unknown
from gpify_ros.errors import InputError
from gpify_ros.progress import Report

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One entry for each distinct photo, with the known ones first."""

    paths: tuple[Path, ...]
    labels: np.ndarray
    classes: np.ndarray
    """A known photo's class name. For an unknown one, its folder under `--unknown`."""
    unknown_sets: dict[str, np.ndarray]
    """For each `--unknown` folder, which photos it holds."""
    left_out: int
    """How many photos the model was trained on."""

    @property
    def known(self) -> np.ndarray:
        return np.asarray(self.labels != UNKNOWN)


def gather_trial(
    known: Path,
    unknown: Sequence[Path],
    classes: tuple[str, ...],
    report: Report,
    is_trained_on: Callable[[Dataset], Iterable[bool]] = lambda photos: (),
) -> Trial:
    dataset = scan_known(known, classes, report)
    entries = {
        digest: (path, label, classes[label])
        for digest, path, label in zip(dataset.digests, dataset.paths, dataset.labels, strict=True)
    }
    members, trained_on = {}, set(compress(dataset.digests, is_trained_on(dataset)))
    for folder in unknown:
        found = scan_unknown([folder], dataset, report)
        members[str(folder)] = set(found.digests)
        trained_on |= set(compress(found.digests, is_trained_on(found)))
        for digest, path in zip(found.digests, found.paths, strict=True):
            home = folder.joinpath(*path.relative_to(folder).parts[:-1][:1])
            entries.setdefault(digest, (path, UNKNOWN, str(home)))

    for name, digests in ((str(known), set(dataset.digests)), *members.items()):
        if digests <= trained_on:
            raise InputError(f"the model was trained on every photo in {name}: give new photos")
    kept = {digest: entry for digest, entry in entries.items() if digest not in trained_on}
    if left_out := len(entries) - len(kept):
        first = next(entry[0] for digest, entry in entries.items() if digest in trained_on)
        _log.warning(
            "Photos that the model was trained on are left out: %d, as %s.", left_out, first
        )
    paths, labels, names = zip(*kept.values(), strict=True)
    sets = {name: np.array([d in digests for d in kept]) for name, digests in members.items()}
    return Trial(paths, np.array(labels), np.array(names, dtype=object), sets, left_out)
