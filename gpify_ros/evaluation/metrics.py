"""The metrics of selective classification with unknowns (SCOD), for many resamples at once.

A higher score always means more confident. Tied scores count as if they were in random order.
A metric that has no photos on one of its sides is NaN.

Every score is measured on the same resamples, so the differences between scores are paired. A
share's interval is Jeffreys', because a bootstrap of photos with no errors would claim certainty.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpify_ros.reports import Estimate

TRUE_POSITIVE_RATE = 0.95
BINS = 15
METRICS = {
    "auroc_right_wrong": "AUROC right/wrong",
    "auroc_right_unknown": "AUROC right/unknown",
    "auroc_known_unknown": "AUROC known/unknown",
    "fpr95": "FPR95",
    "aurc": "AURC",
    "excess_aurc": "Excess AURC",
}

RESAMPLES = 1000
_COUNTS_AT_ONCE = 200_000

_DRAWS = 20_000


class Kind(IntEnum):
    RIGHT = 0
    WRONG = 1
    UNKNOWN = 2


class Ranking:
    """Photos from the most confident to the least, in groups of equal score."""

    def __init__(self, scores: np.ndarray, kinds: np.ndarray) -> None:
        self._order = np.argsort(-scores, kind="stable")
        ranked = scores[self._order]
        self._starts = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
        self._kinds = kinds[self._order]

    @property
    def tied_share(self) -> float:
        """The share of photos whose score another photo has too."""
        sizes = np.diff(self._starts, append=len(self._order))
        return float(sizes[sizes > 1].sum() / sizes.sum())

    def metrics(self, counts: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """`METRICS` for each row of `counts`, which says how often each photo is drawn.

        The two areas under the risk-coverage curve are times 100, and the others are shares.
        """
        right, wrong, unknown = self._groups(counts)
        known, errors = right + wrong, wrong + unknown
        with np.errstate(invalid="ignore", divide="ignore"):
            aurc = _aurc(right, errors)
            totals = np.stack([right.sum(-1), errors.sum(-1)], axis=-1)
            perfect = _aurc(totals * [1, 0], totals * [0, 1])
            return {
                "auroc_right_wrong": _auroc(right, wrong),
                "auroc_right_unknown": _auroc(right, unknown),
                "auroc_known_unknown": _auroc(known, unknown),
                "fpr95": _false_positive_rate(known, unknown),
                "aurc": 100 * aurc,
                "excess_aurc": 100 * np.maximum(aurc - perfect, 0),
            }

    def risk_coverage(self) -> tuple[np.ndarray, np.ndarray]:
        """The risk and the coverage at each threshold that the scores allow."""
        right, wrong, unknown = self._groups(None)
        accepted = (right + wrong + unknown).cumsum()
        return (wrong + unknown).cumsum() / accepted, accepted / accepted[-1]

    def _groups(self, counts: np.ndarray | None) -> list[np.ndarray]:
        ranked = 1 if counts is None else counts[..., self._order]
        return [np.add.reduceat(ranked * (self._kinds == k), self._starts, axis=-1) for k in Kind]


def _auroc(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    above = positive.cumsum(-1) - positive / 2
    return np.asarray((above * negative).sum(-1) / (positive.sum(-1) * negative.sum(-1)))


def _false_positive_rate(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    reached = (positive.cumsum(-1) - positive) / positive.sum(-1, keepdims=True)
    return np.asarray((negative * (reached < TRUE_POSITIVE_RATE)).sum(-1) / negative.sum(-1))


def _aurc(right: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The mean, over `k`, of the share of errors among the `k` most confident photos.

    A group of `m` photos with error rate `r`, after `n` photos with `e` errors, adds
    `sum_j (e + r * j) / (n + j) = r * m + (e - r * n) * (H(n + m) - H(n))`, where `H` is the
    harmonic number.
    """
    sizes = right + errors
    ends = sizes.cumsum(-1)
    harmonic = np.r_[0, np.cumsum(1 / np.arange(1, ends.max() + 1))]
    surplus = errors.cumsum(-1) - errors / np.maximum(sizes, 1) * ends
    added = errors + surplus * (harmonic[ends] - harmonic[ends - sizes])
    return np.asarray(added.sum(-1) / ends[..., -1])


def reliability(
    confidence: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean confidence, accuracy and number of photos of each bin that holds any."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return np.bincount(bins, confidence) / counts, np.bincount(bins, right) / counts, counts


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """ECE, over bins of equal width."""
    claimed, actual, counts = reliability(confidence, right)
    return float(np.average(np.abs(claimed - actual), weights=counts))


def resampled_metrics(
    rankings: Mapping[str, Ranking],
    kinds: np.ndarray,
    classes: np.ndarray | None = None,
    seed: int = 0,
    worth: tuple[float, float] = (1.0, 1.0),
) -> dict[str, dict[str, np.ndarray]]:
    """`RESAMPLES` values of each metric for each score, by a Poisson bootstrap of the photos.

    With `classes`, which names each photo's, known and unknown classes are drawn first.
    `worth` is the scenes for each known photo, and for each unknown one.
    """
    random = np.random.default_rng(seed)
    batches = min(RESAMPLES, 1 + RESAMPLES * len(kinds) // _COUNTS_AT_ONCE)
    drawn = {name: {metric: np.empty(RESAMPLES) for metric in METRICS} for name in rankings}
    for batch in np.array_split(np.arange(RESAMPLES), batches):
        expected = np.ones((len(batch), len(kinds)))
        if classes is not None:
            for side in filter(np.any, (kinds != Kind.UNKNOWN, kinds == Kind.UNKNOWN)):
                names, index = np.unique(classes[side], return_inverse=True)
                chances = np.full(len(names), 1 / len(names))
                expected[:, side] = random.multinomial(len(names), chances, len(batch))[:, index]
        counts = random.poisson(expected * np.where(kinds == Kind.UNKNOWN, worth[1], worth[0]))
        for name, ranking in rankings.items():
            for metric, values in ranking.metrics(counts).items():
                drawn[name][metric][batch] = values
    return drawn


@dataclass(frozen=True)
class OperatingPoint:
    unknown_share: float
    """Of the stream that `coverage` and `risk` are for."""
    known_accepted: Estimate
    unknown_accepted: Estimate | None
    coverage: Estimate
    risk: Estimate | None
    """The share of accepted frames that are wrong or unknown. None if nothing is accepted."""


def share_of(marks: np.ndarray, worth: float = 1.0) -> Estimate:
    return _estimate(_shares([marks.sum(), (~marks).sum()], 0, worth)[:, 0])


def operating_point(
    accepted: np.ndarray,
    kinds: np.ndarray,
    unknown_share: float,
    worth: tuple[float, float] = (1.0, 1.0),
) -> OperatingPoint:
    """`worth` is the scenes for each known photo, and for each unknown one."""
    right, wrong, unknown = (accepted[kinds == kind] for kind in Kind)
    declined = (~right).sum() + (~wrong).sum()
    kept, mistaken, _ = _shares([right.sum(), wrong.sum(), declined], 0, worth[0]).T
    share, let_in = 0.0, np.zeros_like(kept)
    if len(unknown):
        share, let_in = unknown_share, _shares([unknown.sum(), (~unknown).sum()], 1, worth[1])[:, 0]
    errors = (1 - share) * mistaken + share * let_in
    coverage = (1 - share) * kept + errors
    return OperatingPoint(
        unknown_share=share,
        known_accepted=share_of(np.r_[right, wrong], worth[0]),
        unknown_accepted=_estimate(let_in) if len(unknown) else None,
        coverage=_estimate(coverage),
        risk=_estimate(errors / coverage) if coverage[0] else None,
    )


def _shares(counts: list[np.integer], seed: int, worth: float) -> np.ndarray:
    """The shares as counted, and then draws of what they may really be."""
    draws = np.random.default_rng(seed).dirichlet(np.multiply(counts, worth) + 0.5, _DRAWS)
    return np.vstack([counts / np.sum(counts), draws])


def _estimate(shares: np.ndarray) -> Estimate:
    estimate = Estimate.around(shares[0], shares[1:])
    assert estimate is not None
    return estimate
