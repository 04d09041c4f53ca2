"""Trains a model and writes its folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpify_ros.confidence.evidence import MIN_PER_CLASS, Goal, Reference
from gpify_ros.dataset import reserved_folders, scan_dataset, scan_unknown, with_own_unknowns
from gpify_ros.destination import check_outside
from gpify_ros.errors import InputError
from gpify_ros.model.folder import check_destination, write_model
from gpify_ros.model.manifest import Manifest
from gpify_ros.progress import Report
from gpify_ros.training.assembly import Assembly
from gpify_ros.training.backbones.hold_out import NEEDED_PER_CLASS
from gpify_ros.training.backbones.ranks import joined_ranks
from gpify_ros.training.backbones.run import Run
from gpify_ros.training.network import Source
from gpify_ros.training.recordings import recording_numbers
from gpify_ros.training.roi import region_of


def checkpoint_of(output: Path, source: Source) -> Path:
    return source.checkpoint or Path(f"{output.resolve()}.checkpoint.safetensors")


def train_model(
    photos: Path,
    output: Path,
    source: Source | None = None,
    *,
    unknown: Sequence[Path] = (),
    roi: Sequence[float] = (0, 0, 1, 1),
    recordings: bool = False,
    reference: Reference | None = None,
    goal: Goal | None = None,
    seed: int = 0,
    device: str = "auto",
    report: Report = lambda stage, share: None,
) -> tuple[str, Manifest] | None:
    """Return the model's id and manifest. The folder is not written until all else has worked.

    A `reference` chooses the paper's recipe. With `recordings`, each subfolder of a class is one.
    Under `torchrun`, all processes but the first return None.
    """
    source = source or Source()
    replaces = check_destination(output, keep_calibrated=True)
    check_outside(output, photos)
    if output.resolve() in checkpoint_of(output, source).resolve().parents:
        raise InputError(f"{output} is written only at the end: put --checkpoint outside it")
    with joined_ranks(device) as ranks:
        if ranks.count > 1 and not source.training:
            raise InputError("only --finetune and --from-scratch use torchrun: run it without")
        minimum = NEEDED_PER_CLASS if source.training else MIN_PER_CLASS
        dataset = scan_dataset(photos, report, minimum)
        groups = recording_numbers(photos, dataset, by_subfolder=recordings)
        unknowns = scan_unknown(with_own_unknowns(photos, unknown), dataset, report)
        region = region_of(roi, dataset.paths + unknowns.paths)
        backbone, head, classes = source.open(
            dataset.classes, seed, reference is not None, reserved_folders(photos)
        )
        backbone.preprocessing = backbone.preprocessing.model_copy(update={"region": region})
        labels = tuple(classes.index(dataset.classes[label]) for label in dataset.labels)
        dataset = replace(dataset, classes=classes, labels=labels)
        schedule, unseen = None, np.ones(len(labels), bool)
        if source.training:
            schedule = source.training.schedule(backbone.network)
            run = Run(backbone, dataset, schedule, seed, ranks, report, recordings=groups)
            head, held = run.finish(checkpoint_of(output, source))
            unseen = held.numpy()
    if not ranks.first:
        return None
    assembly = Assembly(backbone, head, schedule, reference, goal or Goal(), seed, ranks.device)
    manifest, parts = assembly.fit(dataset, unseen, groups, unknowns, report)
    return write_model(output, manifest, parts, replaces), manifest
