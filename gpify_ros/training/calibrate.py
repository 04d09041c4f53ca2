"""Resets a frozen model's threshold from photos that it was not trained on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpify_ros.confidence.guarantee import guarantee_threshold
from gpify_ros.dataset import scan_known, scan_unknown, with_own_unknowns
from gpify_ros.errors import InputError
from gpify_ros.model.examining import examine_photos
from gpify_ros.model.folder import check_destination, read_model, write_model
from gpify_ros.model.manifest import Manifest
from gpify_ros.model.model import Model
from gpify_ros.progress import Report

LEVEL = 0.9


def calibrate_model(
    folder: Path,
    known: Path,
    unknown: Sequence[Path],
    output: Path,
    *,
    max_risk: float | None,
    unknown_share: float | None,
    device: str,
    report: Report,
) -> tuple[str, Manifest]:
    """Return the new model's id and manifest. A setting that is None stays the model's own."""
    stored, unknown = read_model(folder), with_own_unknowns(known, unknown)
    goal = stored.manifest.evidence.goal.for_photos(bool(unknown), unknown_share)
    goal = goal if max_risk is None else replace(goal, max_risk=max_risk)
    if output.resolve() == folder.resolve():
        raise InputError(f"that would lose the threshold of {folder}: choose another output folder")
    check_destination(output)
    dataset = scan_known(known, stored.manifest.classes, report)
    unknowns = scan_unknown(unknown, dataset, report)
    paths = dataset.paths + unknowns.paths
    seen = stored.trained_on()
    for path, digest in zip(paths, dataset.digests + unknowns.digests, strict=True):
        if digest in seen:
            raise InputError(f"the model was trained on {path}: calibrate with new photos only")
    model = Model(stored, device, fast=True, bulk=True)
    results = [result for batch, _ in examine_photos(model, paths, report) for result in batch]

    known_results = results[: len(dataset.paths)]
    right = np.array([result.class_id for result in known_results]) == dataset.labels
    has_photos = stored.manifest.photos_per_class
    confidences = np.array([r.confidence * bool(has_photos[r.class_id]) for r in results], "f")
    threshold, evidence = guarantee_threshold(
        confidences[: len(right)],
        right,
        confidences[len(right) :],
        len(model.classes),
        goal,
        LEVEL,
        stored.manifest.seed,
    )
    evidence = evidence.with_pr([result.in_distribution_probability for result in known_results])
    manifest = stored.manifest.model_copy(update={"threshold": threshold, "evidence": evidence})
    return write_model(output, manifest, stored.parts), manifest
