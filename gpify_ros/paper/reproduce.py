"""Trains and measures each backbone, and lays the results out as the paper's tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpify_ros.model.backbone import timm_entry
from gpify_ros.model.bim import Budget
from gpify_ros.paper.experiment import COLUMNS, BackboneResults, Experiment, Sizes, draw_split
from gpify_ros.parallel import ProgressCallback
from gpify_ros.reports import ReportFolder, render, write_csv
from gpify_ros.runtimes.devices import falls_back_to_cpu
from gpify_ros.training.distributed import join_process_group
from gpify_ros.training.finetune import TrainingOptions, TrainingRun
from gpify_ros.training.train import NetworkSource

TABLE = "protocol.csv"


class Table(NamedTuple):
    title: str
    note: str
    rows: list[list[str]]
    """The first holds the headings."""


def tables(findings: Sequence[BackboneResults]) -> list[Table]:
    """Each cell has the figure measured here, then the published one in brackets."""
    return [*map(_scod, findings), _adversarial(findings)]


def csv_rows(findings: Sequence[BackboneResults]) -> Iterator[Sequence[object]]:
    yield ["backbone", "row", "column", "measured", "published"]
    for each in findings:
        for score, row in each.scores.items():
            for cells in zip(COLUMNS, row.measured, row.published or [None] * 3, strict=True):
                yield [each.backbone, score, *cells]
        for name, snapshot in each.snapshots.items():
            yield [each.backbone, name, "count", snapshot.count, None]
            yield [each.backbone, name, "auroc_gpify", snapshot.gpify, snapshot.published]
            yield [each.backbone, name, "auroc_pr", snapshot.pr, None]


def _scod(found: BackboneResults) -> Table:
    start = "from scratch" if found.schedule["from_scratch"] else "of fine-tuning"
    note = (
        f"{found.schedule['epochs']} epochs {start} at {found.size} px. "
        f"Accuracy {found.accuracy:.1%}. Optimised std {found.sample_std:.2f}. "
        f"Pr is 0 for {found.known_at_floor:.0%} of the known test photos."
    )
    rows = [
        [score, *map(_cell, row.measured, row.published or [None] * 3)]
        for score, row in found.scores.items()
    ]
    headings = ["Score", "Right / wrong", "Right / unknown", "Known / unknown"]
    return Table(f"AUROC with {_architecture(found)}", note, [headings, *rows])


def _adversarial(findings: Sequence[BackboneResults]) -> Table:
    rows = [
        [
            _architecture(found),
            name,
            f"{snapshot.count} of {found.attacked}",
            _cell(snapshot.gpify, snapshot.published),
            _cell(snapshot.pr, None),
        ]
        for found in findings
        for name, snapshot in found.snapshots.items()
    ]
    note = "Clean test photos against BIM's images, with the optimised std."
    headings = ["Backbone", "Snapshot", "Reached", "GPify", "Pr"]
    return Table("AUROC of adversarial detection", note, [headings, *rows])


def _architecture(found: BackboneResults) -> str:
    return found.backbone.partition(".")[0]


def _cell(measured: float | None, published: float | None) -> str:
    ours = "-" if measured is None else f"{measured:.2f}"
    return ours if published is None else f"{ours} ({published:.2f})"


@dataclass(frozen=True)
class Summary:
    format: str
    seed: int
    known_classes: tuple[str, ...]
    unknown_classes: tuple[str, ...]
    photos: dict[str, int]
    backbones: list[BackboneResults]


@falls_back_to_cpu
def reproduce_paper(
    photos: Path,
    output: Path,
    backbones: Sequence[str],
    sizes: Sizes,
    training: TrainingOptions,
    *,
    size: int | None = None,
    budget: Budget | None = None,
    max_attacks: int = 1000,
    seed: int = 0,
    device: str = "auto",
    report: ProgressCallback = lambda stage, share: None,
) -> Summary | None:
    """Under `torchrun`, all processes but the first return None."""
    files = ReportFolder(output, "protocol", [TABLE])
    names = dict.fromkeys(timm_entry(name)[0] for name in backbones)
    findings = []
    with join_process_group(device) as group:
        split = draw_split(photos, sizes, seed, report)
        experiment = Experiment(split, budget or Budget(), max_attacks, seed, group.device)
        for name in names:
            source, tell = NetworkSource(name, size=size, training=training), _named(name, report)
            backbone, _, _ = source.open(split.training.classes, seed, final_only=True)
            schedule = training.schedule(backbone.network)
            run = TrainingRun(backbone, split.training, schedule, seed, group, tell, hold_out=False)
            head, _ = run.finish(output / "checkpoints" / f"{name}.safetensors")
            if group.first:
                findings.append(experiment.findings(backbone, head, schedule, tell))
    if not group.first:
        return None
    counts = {name: len(part.paths) for name, part in vars(split).items()}
    known = split.training.classes
    summary = Summary(
        files.format, seed, known, split.unknown.classes[len(known) :], counts, findings
    )
    with files.staged() as staged:
        write_csv(staged / TABLE, csv_rows(findings))
        files.write(staged, summary, render("paper", summary=summary, tables=tables(findings)))
    return summary


def _named(backbone: str, report: ProgressCallback) -> ProgressCallback:
    return lambda stage, share: report(f"{backbone.partition('.')[0]}: {stage}", share)
