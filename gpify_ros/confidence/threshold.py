"""Estimates, from held-out photos, the confidence at which frames may be accepted."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import beta

from gpify_ros.confidence.evidence import ACCEPTS_NOTHING, Evidence, Goal

BOUND_LEVEL = 0.9
# The share of right answers given up to move the threshold away from the unknowns.
MARGIN = 0.01


def lowest_threshold(classes: int) -> float:
    """Halfway from `1/C` to 1, which no frame reaches with `Pr` under 0.5."""
    return (1 + 1 / classes) / 2


def count_accepted(confidence: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(confidence) - np.searchsorted(np.sort(confidence), thresholds)


def risk_bound(wrong: np.ndarray, accepted: np.ndarray, level: float) -> np.ndarray:
    """Clopper-Pearson's upper bound on `wrong / accepted`. It is 1 where all are wrong."""
    return np.asarray(beta.ppf(level, wrong + 1, np.maximum(accepted - wrong, 1e-9)))


class HeldOutCurve:
    """Acceptance and risk at each of some thresholds, which run from high to low.

    Which unknown things a robot meets matters more than how many photos there are of them. So of
    several sets of unknowns, the one that is accepted most often counts.
    """

    def __init__(
        self,
        thresholds: np.ndarray,
        known: np.ndarray,
        right: np.ndarray,
        unknowns: Sequence[np.ndarray],
        goal: Goal,
    ) -> None:
        self.thresholds, self._right, self._goal = thresholds, right, goal
        self.known_count = count_accepted(known, thresholds)
        self._kept = count_accepted(known[right], thresholds)
        rates = [count_accepted(each, thresholds) / len(each) for each in unknowns]
        self._unknown_rate = np.max([np.zeros(len(thresholds)), *rates], axis=0)
        known_weight = (1 - goal.unknown_share) / len(known)
        accepted = known_weight * self.known_count + goal.unknown_share * self._unknown_rate
        self.risk = np.clip(1 - known_weight * self._kept / np.maximum(accepted, 1e-12), 0, 1)

    def choose(self, bound: np.ndarray, unknown_photos: int) -> tuple[float, Evidence]:
        """Of the thresholds whose bound meets the goal, one that keeps about the most right."""
        safe = bound <= self._goal.max_risk
        cut = None
        if safe.any():
            cut = int(np.argmax(safe & (self._kept >= (1 - MARGIN) * self._kept[safe].max())))
        photos = len(self._right)
        return ACCEPTS_NOTHING if cut is None else float(self.thresholds[cut]), Evidence(
            goal=self._goal,
            photos=photos,
            unknown_photos=unknown_photos,
            accuracy=float(self._right.mean()),
            known_accepted=0.0 if cut is None else float(self.known_count[cut] / photos),
            unknown_accepted=0.0 if cut is None else float(self._unknown_rate[cut]),
            risk=None if cut is None else float(self.risk[cut]),
            lowest_supported_risk=float(bound.min(initial=1)),
        )


def estimate_threshold(
    known: np.ndarray,
    right: np.ndarray,
    unknowns: Sequence[np.ndarray],
    classes: int,
    goal: Goal,
    unknown_photos: int = 0,
) -> tuple[float, Evidence]:
    """`known` and each of `unknowns` are confidences, and `right` marks the known photos' hits."""
    thresholds = np.unique(known[known >= lowest_threshold(classes)])[::-1]
    curve = HeldOutCurve(thresholds, known, right, unknowns, goal)
    bound = risk_bound(curve.risk * curve.known_count, curve.known_count, BOUND_LEVEL)
    return curve.choose(bound, unknown_photos)
