"""The files of an evaluation. They replace an earlier evaluation's, and never anything else."""

import csv
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, astuple
from pathlib import Path

from gpify_ros.destination import check_writable
from gpify_ros.errors import InputError
from gpify_ros.evaluation.judging import Judged
from gpify_ros.evaluation.metrics import METRICS
from gpify_ros.evaluation.report.page import render_page
from gpify_ros.evaluation.summary import FORMAT, Summary
from gpify_ros.model.result import Status

JSON, SCORES, PHOTOS, REPORT = FILES = (
    "evaluation.json",
    "scores.csv",
    "photos.csv",
    "report.html",
)
_OPENING = json.dumps({"format": FORMAT}, indent=2).removesuffix("\n}").encode()


def as_json(summary: Summary, indent: int | None = None) -> str:
    return json.dumps(asdict(summary), indent=indent, allow_nan=False)


def check_output(folder: Path) -> None:
    check_writable(folder)
    earlier = (folder / JSON).is_file() and (folder / JSON).read_bytes().startswith(_OPENING)
    for path in (folder / name for name in FILES):
        if path.exists() and not (earlier and path.is_file()):
            raise InputError(f"{path} is not from an evaluation: choose another output folder")


def write_output(folder: Path, summary: Summary, judged: Judged, labels: Sequence[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gpify-partial-", dir=folder) as scratch:
        staged = Path(scratch)
        (staged / JSON).write_text(as_json(summary, indent=2) + "\n")
        _write_csv(staged / SCORES, _score_rows(summary))
        _write_csv(staged / PHOTOS, _photo_rows(judged, labels))
        page = render_page(summary, judged, labels)
        (staged / REPORT).write_text(page, "utf-8", "backslashreplace")
        check_output(folder)
        for name in FILES:
            (staged / name).replace(folder / name)


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def _score_rows(summary: Summary) -> Iterator[Sequence[object]]:
    ends = ("", "_low", "_high")
    figures = [figure + end for figure in (*METRICS, "behind_model") for end in ends]
    yield ["unknown", "score", *figures, "tied_share"]
    for comparison in summary.comparisons:
        for score, row in comparison.scores.items():
            estimates = (*row.metrics.values(), row.behind_model)
            cells = [cell for e in estimates for cell in (astuple(e) if e else (None,) * 3)]
            yield [comparison.name, score, *cells, row.tied_share]


def _photo_rows(judged: Judged, labels: Sequence[str]) -> Iterator[Sequence[object]]:
    fields = ("confidence", "softmax_probability", "in_distribution_probability")
    yield ["path", "truth", "label", "status", *fields, *judged.scores]
    columns = [*(getattr(judged, field) for field in fields), *judged.scores.values()]
    known = judged.trial.known
    for index, path in enumerate(judged.trial.paths):
        yield [
            str(path),
            judged.trial.classes[index] if known[index] else None,
            labels[judged.class_id[index]],
            Status(judged.status[index]).name.lower(),
            *(float(column[index]) for column in columns),
        ]
