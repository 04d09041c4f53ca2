"""Resets a frozen model's threshold from photos that it was not trained on."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from gpify_ros.confidence.evidence import Evidence
from gpify_ros.confidence.threshold import guarantee_threshold, lowest_threshold
from gpify_ros.data.dataset import UNKNOWN, Dataset, scan_known, scan_unknown, with_own_unknowns
from gpify_ros.decision import Result, highest_accepting_threshold
from gpify_ros.errors import InputError, listed
from gpify_ros.model.manifest import Manifest
from gpify_ros.model.model import Model, predict_photos
from gpify_ros.model.scenes import like_training_photos, one_of_each, scene_numbers, stored_bank
from gpify_ros.model.store import StoredModel, check_destination, read_model, write_model
from gpify_ros.parallel import ProgressCallback

_log = logging.getLogger(__name__)
LEVEL = 0.9
# With no mistake among them, about this many scenes, over the risk, give a guarantee.
_SCENES_PER_RISK = 5


@dataclass(frozen=True)
class _Scenes:
    """One photo of each scene, and its result."""

    paths: list[Path]
    labels: np.ndarray
    results: list[Result]

    @property
    def right(self) -> np.ndarray:
        return np.asarray(np.array([each.class_id for each in self.results]) == self.labels)

    @property
    def confidences(self) -> np.ndarray:
        confidence = np.array([result.confidence for result in self.results], np.float32)
        return highest_accepting_threshold(confidence, np.array([r.status for r in self.results]))


def calibrate_model(
    folder: Path,
    known: Path,
    unknown: Sequence[Path],
    output: Path,
    *,
    max_risk: float | None = None,
    unknown_share: float | None = None,
    device: str = "auto",
    report: ProgressCallback = lambda stage, share: None,
) -> tuple[str, Manifest]:
    """Return the new model's id and manifest. A setting that is None stays the model's own."""
    stored, unknown = read_model(folder), with_own_unknowns(known, unknown)
    manifest = stored.manifest
    goal = manifest.evidence.goal.for_photos(bool(unknown), unknown_share)
    goal = goal if max_risk is None else replace(goal, max_risk=max_risk)
    if output.resolve() == folder.resolve():
        raise InputError(f"that would lose the threshold of {folder}: choose another output folder")
    replaces = check_destination(output)
    # Known photos cannot show how many unknown things a lower threshold would let in.
    floor = 0.0 if unknown and goal.unknown_share else manifest.threshold
    if floor > 1:
        raise InputError(
            f"{folder} accepts nothing, and only photos of unknown things can justify a lower "
            "threshold: give --unknown, or train with more photos"
        )
    dataset = scan_known(known, manifest.classes, report)
    unknowns = scan_unknown(unknown, dataset, report)
    scenes = _new_scenes(stored, dataset, unknowns, [known, *unknown], device, report)

    is_known, confidences = scenes.labels != UNKNOWN, scenes.confidences
    threshold, evidence = guarantee_threshold(
        confidences[is_known],
        scenes.right[is_known],
        confidences[~is_known],
        len(manifest.classes),
        goal,
        LEVEL,
        manifest.seed,
        floor,
    )
    if evidence.risk is None:
        reasons = ". ".join(_blame(scenes, evidence, manifest.classes, floor))
        raise InputError(
            f"no threshold can guarantee a risk of {100 * goal.max_risk:g}%, so nothing is "
            f"written. {reasons}"
        )
    pr = np.array([result.in_distribution_probability for result in scenes.results])
    update = {"threshold": threshold, "evidence": evidence.with_pr(pr[is_known].tolist())}
    manifest = manifest.model_copy(update=update)
    return write_model(output, manifest, stored.parts, replaces), manifest


def _new_scenes(
    stored: StoredModel,
    known: Dataset,
    unknown: Dataset,
    roots: list[Path],
    device: str,
    report: ProgressCallback,
) -> _Scenes:
    paths = known.paths + unknown.paths
    labels = np.array(known.labels + unknown.labels)
    same_bytes = np.r_[tuple(stored.trained_on(each, False) for each in (known, unknown))]
    if same_bytes.any():
        raise _trained_on(paths[same_bytes.argmax()])
    model, bank = Model(stored, device, fast=True, bulk=True), stored_bank(stored)
    batches = list(predict_photos(model, paths, report))
    results = [result for batch, _ in batches for result in batch]
    features = torch.cat([rows[:, -bank.features.shape[1] :] for _, rows in batches])

    old = np.r_[stored.trained_on(known), stored.trained_on(unknown)]
    # An unknown thing that resembles a training photo is just what the threshold must allow for.
    old |= like_training_photos(features, bank) & (labels != UNKNOWN)
    for side in (labels != UNKNOWN, labels == UNKNOWN):
        if 2 * (old & side).sum() > side.sum():
            raise _trained_on(
                paths[(old & side).argmax()], ", or on the same scene, as on most here"
            )
    if old.any():
        first = paths[old.argmax()]
        _log.warning("Photos of scenes from training are left out: %d, as %s.", old.sum(), first)
    numbers, new = scene_numbers(paths, roots, labels, features, bank), np.flatnonzero(~old)
    kept = new[one_of_each(numbers[new], stored.manifest.seed)]
    if len(kept) < len(new):
        _log.warning("The %d photos show %d scenes, and each counts once.", len(new), len(kept))
    return _Scenes([paths[i] for i in kept], labels[kept], [results[i] for i in kept])


def _trained_on(path: Path, more: str = "") -> InputError:
    return InputError(f"the model was trained on {path}{more}: calibrate with new photos only")


def _blame(
    scenes: _Scenes, evidence: Evidence, classes: Sequence[str], floor: float
) -> Iterator[str]:
    """What stands in the way of a threshold, with the way out."""
    goal, known, confidences = evidence.goal, scenes.labels != UNKNOWN, scenes.confidences
    passing = confidences >= max(floor, lowest_threshold(len(classes)))
    needed = round(_SCENES_PER_RISK / goal.max_risk)
    needed_unknown = round(needed * goal.unknown_share / (1 - goal.unknown_share) * 1.3)
    mistaken = passing & ~scenes.right
    mistakes = [i for i in np.argsort(-confidences) if mistaken[i]]
    if mistakes:
        taken = Counter(
            f"{classes[scenes.labels[i]] if known[i] else 'unknown things'} for "
            f"{scenes.results[i].label}"
            for i in mistakes
        )
        pairs = [f"{pair} ({count})" for pair, count in taken.most_common()]
        yield (
            f"The model takes {listed(pairs)}. It is surest of "
            f"{listed([str(scenes.paths[i]) for i in mistakes])}. Check those photos' labels, and "
            "train with more like them, giving unknown things to --unknown"
        )
    if mistakes and evidence.lowest_supported_risk < 0.5:
        yield f"These photos would support --max-risk {evidence.supported_max_risk:g}"
    shy = [
        f"{classes[label]} ({(~passing[own]).sum()} of {own.sum()})"
        for label in np.unique(scenes.labels[known])
        if passing[own := scenes.labels == label].mean() < 0.5
    ]
    if shy:
        yield f"It declines most of {listed(shy)}. Train with photos of them from this site"
    if known.sum() < needed or (~known).sum() < needed_unknown or not (mistakes or shy):
        counts = Counter(classes[label] for label in scenes.labels[known])
        have = listed([f"{name} {count}" for name, count in reversed(counts.most_common())])
        unknown = f" and {needed_unknown} unknown ones" if needed_unknown else ""
        yield (
            f"There are {known.sum()} known scenes ({have}) and {(~known).sum()} unknown ones, and "
            f"it takes at least {needed} known scenes{unknown}. Add other objects and places: "
            "a subfolder, a stretch of a bag or a run of video frames counts as one scene"
        )
