"""Trains each backbone, measures it, and writes the tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpify_ros.model.bim import Budget
from gpify_ros.model.devices import falls_back_to_cpu
from gpify_ros.model.networks import timm_entry
from gpify_ros.progress import Report
from gpify_ros.protocol.experiment import Experiment, Findings
from gpify_ros.protocol.split import Sizes, draw_split
from gpify_ros.protocol.tables import csv_rows, tables
from gpify_ros.reports.folder import ReportFolder
from gpify_ros.reports.pages import render
from gpify_ros.reports.tables import write_csv
from gpify_ros.training.backbones.ranks import joined_ranks
from gpify_ros.training.backbones.run import Run
from gpify_ros.training.backbones.schedule import Training
from gpify_ros.training.network import Source

TABLE = "protocol.csv"


@dataclass(frozen=True)
class Summary:
    format: str
    seed: int
    known_classes: tuple[str, ...]
    unknown_classes: tuple[str, ...]
    photos: dict[str, int]
    backbones: list[Findings]


@falls_back_to_cpu
def reproduce_paper(
    photos: Path,
    output: Path,
    backbones: Sequence[str],
    sizes: Sizes,
    training: Training,
    *,
    size: int | None = None,
    budget: Budget | None = None,
    max_attacks: int = 1000,
    seed: int = 0,
    device: str = "auto",
    report: Report = lambda stage, share: None,
) -> Summary | None:
    """Under `torchrun`, all processes but the first return None."""
    files = ReportFolder(output, "protocol", [TABLE])
    names = dict.fromkeys(timm_entry(name)[0] for name in backbones)
    findings = []
    with joined_ranks(device) as ranks:
        split = draw_split(photos, sizes, seed, report)
        experiment = Experiment(split, budget or Budget(), max_attacks, seed, ranks.device)
        for name in names:
            source, tell = Source(name, size=size, training=training), _named(name, report)
            backbone, _, _ = source.open(split.training.classes, seed, final_only=True)
            schedule = training.schedule(backbone.network)
            run = Run(backbone, split.training, schedule, seed, ranks, tell, hold_out=False)
            head, _ = run.finish(output / "checkpoints" / f"{name}.safetensors")
            if ranks.first:
                findings.append(experiment.findings(backbone, head, schedule, tell))
    if not ranks.first:
        return None
    counts = {name: len(part.paths) for name, part in vars(split).items()}
    known = split.training.classes
    summary = Summary(
        files.format, seed, known, split.unknown.classes[len(known) :], counts, findings
    )
    with files.staged() as staged:
        write_csv(staged / TABLE, csv_rows(findings))
        files.write(staged, summary, render(__package__, summary=summary, tables=tables(findings)))
    return summary


def _named(backbone: str, report: Report) -> Report:
    return lambda stage, share: report(f"{backbone.partition('.')[0]}: {stage}", share)
