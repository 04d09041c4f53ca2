"""Findings laid out as the paper's tables, for the terminal, the page and the CSV file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpify_ros.protocol.experiment import COLUMNS, Findings


class Table(NamedTuple):
    title: str
    note: str
    rows: list[list[str]]
    """The first holds the headings."""


def tables(findings: Sequence[Findings]) -> list[Table]:
    """Each cell has the figure measured here, then the published one in brackets."""
    return [*map(_scod, findings), _adversarial(findings)]


def csv_rows(findings: Sequence[Findings]) -> Iterator[Sequence[object]]:
    yield ["backbone", "row", "column", "measured", "published"]
    for each in findings:
        for score, row in each.scores.items():
            for cells in zip(COLUMNS, row.measured, row.published or [None] * 3, strict=True):
                yield [each.backbone, score, *cells]
        for name, snapshot in each.snapshots.items():
            yield [each.backbone, name, "count", snapshot.count, None]
            yield [each.backbone, name, "auroc_gpify", snapshot.gpify, snapshot.published]
            yield [each.backbone, name, "auroc_pr", snapshot.pr, None]


def _scod(found: Findings) -> Table:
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


def _adversarial(findings: Sequence[Findings]) -> Table:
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


def _architecture(found: Findings) -> str:
    return found.backbone.partition(".")[0]


def _cell(measured: float | None, published: float | None) -> str:
    ours = "-" if measured is None else f"{measured:.2f}"
    return ours if published is None else f"{ours} ({published:.2f})"
