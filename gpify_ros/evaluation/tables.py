"""The rows of an evaluation's two CSV files."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

from gpify_ros.evaluation.judging import Judged
from gpify_ros.evaluation.metrics import METRICS
from gpify_ros.evaluation.summary import Summary
from gpify_ros.model.result import Status


def score_rows(summary: Summary) -> Iterator[Sequence[object]]:
    ends = ("", "_low", "_high")
    figures = [figure + end for figure in (*METRICS, "behind_model") for end in ends]
    yield ["unknown", "score", *figures, "tied_share"]
    for comparison in summary.comparisons:
        for score, row in comparison.scores.items():
            estimates = (*row.metrics.values(), row.behind_model)
            cells = [cell for e in estimates for cell in (astuple(e) if e else (None,) * 3)]
            yield [comparison.name, score, *cells, row.tied_share]


def photo_rows(judged: Judged, labels: Sequence[str]) -> Iterator[Sequence[object]]:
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
