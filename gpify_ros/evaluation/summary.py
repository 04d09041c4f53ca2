"""The figures of an evaluation, as `evaluation.json` holds them. See docs/evaluate.md."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from gpify_ros.evaluation.bootstrap import resampled_metrics
from gpify_ros.evaluation.judging import Judged
from gpify_ros.evaluation.metrics import Kind, Ranking, calibration_error
from gpify_ros.evaluation.operating_point import OperatingPoint, operating_point, share_of
from gpify_ros.model.model import Model
from gpify_ros.reports.estimate import Estimate

POOLED, NO_UNKNOWNS = "all unknown folders", "known photos only"


@dataclass(frozen=True)
class ScoreRow:
    metrics: dict[str, Estimate | None]
    tied_share: float
    behind_model: Estimate | None
    """Its excess AURC minus that of the model's confidence, by a paired bootstrap over classes."""


@dataclass(frozen=True)
class Comparison:
    """All the known photos, with one set of unknown ones."""

    name: str
    unknown_photos: int
    at_threshold: OperatingPoint
    scores: dict[str, ScoreRow]


@dataclass(frozen=True)
class ClassRow:
    name: str
    known: bool
    photos: int
    right: int
    accepted: int
    wrongly_accepted: int
    taken_for: str | None
    """The commonest wrong label."""


@dataclass(frozen=True)
class Summary:
    format: str
    model_id: str
    backbone: str
    runtime: str
    model_score: str
    threshold: float
    max_risk: float
    known_photos: int
    known_scenes: int
    training_photos_left_out: int
    accuracy: Estimate
    ece: dict[str, float]
    comparisons: list[Comparison]
    classes: list[ClassRow]


def photo_sets(judged: Judged) -> dict[str, np.ndarray]:
    """Which photos each comparison holds."""
    known, sets = judged.trial.known, judged.trial.unknown_sets
    pooled = {POOLED: np.ones_like(known)} if len(sets) > 1 else {}
    return {name: known | held for name, held in sets.items()} | pooled or {NO_UNKNOWNS: known}


def summarise(
    judged: Judged, scenes: np.ndarray, model: Model, unknown_share: float, format: str
) -> Summary:
    known = judged.trial.known
    right = judged.kinds[known] == Kind.RIGHT
    claims = {"softmax": judged.softmax_probability, "confidence": judged.confidence}
    return Summary(
        format=format,
        model_id=model.model_id,
        backbone=model.manifest.backbone.name,
        runtime=model.runtime.name,
        model_score=judged.own_score,
        threshold=model.threshold,
        max_risk=model.manifest.evidence.goal.max_risk,
        known_photos=len(right),
        known_scenes=len(np.unique(scenes[known])),
        training_photos_left_out=judged.trial.left_out,
        accuracy=share_of(right, _worth(scenes[known])),
        ece={name: calibration_error(claim[known], right) for name, claim in claims.items()},
        comparisons=[
            _compare(name, judged, scenes, chosen, unknown_share)
            for name, chosen in photo_sets(judged).items()
        ],
        classes=_class_rows(judged, model.classes),
    )


def _worth(scenes: np.ndarray) -> float:
    """How much of an independent observation each of these photos is."""
    return len(np.unique(scenes)) / len(scenes) if len(scenes) else 1.0


def _compare(
    name: str, judged: Judged, scenes: np.ndarray, chosen: np.ndarray, unknown_share: float
) -> Comparison:
    kinds = judged.kinds[chosen]
    rankings = {score: Ranking(values[chosen], kinds) for score, values in judged.scores.items()}
    values = {score: ranking.metrics() for score, ranking in rankings.items()}
    known = judged.trial.known
    worth = _worth(scenes[known]), _worth(scenes[chosen & ~known])
    by_photo = resampled_metrics(rankings, kinds, worth=worth)
    by_class = resampled_metrics(rankings, kinds, judged.trial.classes[chosen], worth=worth)

    def row(score: str) -> ScoreRow:
        gaps = [
            m[score]["excess_aurc"] - m[judged.own_score]["excess_aurc"] for m in (values, by_class)
        ]
        return ScoreRow(
            {m: Estimate.around(value, by_photo[score][m]) for m, value in values[score].items()},
            rankings[score].tied_share,
            None if score == judged.own_score else Estimate.around(*gaps),
        )

    point = operating_point(judged.accepted[chosen], kinds, unknown_share, worth)
    unknown_photos = int((kinds == Kind.UNKNOWN).sum())
    return Comparison(name, unknown_photos, point, {score: row(score) for score in rankings})


def _class_rows(judged: Judged, labels: tuple[str, ...]) -> list[ClassRow]:
    right, accepted, rows = judged.kinds == Kind.RIGHT, judged.accepted, []
    for side in (judged.trial.known, ~judged.trial.known):
        names, index = np.unique(judged.trial.classes[side], return_inverse=True)
        for number, name in enumerate(names):
            members = np.flatnonzero(side)[index == number]
            wrong = members[~right[members]]
            commonest = Counter(judged.class_id[wrong].tolist()).most_common(1)
            rows.append(
                ClassRow(
                    name=name,
                    known=bool(judged.trial.known[members[0]]),
                    photos=len(members),
                    right=len(members) - len(wrong),
                    accepted=int(accepted[members].sum()),
                    wrongly_accepted=int(accepted[wrong].sum()),
                    taken_for=labels[commonest[0][0]] if commonest else None,
                )
            )
    return rows
