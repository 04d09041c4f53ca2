"""The metrics of selective classification with unknowns (SCOD), for many resamples at once.

A higher score always means more confident. Tied scores count as if they were in random order.
A metric that has no photos on one of its sides is NaN.
"""

from enum import IntEnum

import numpy as np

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
