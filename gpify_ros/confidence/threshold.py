"""Sets the threshold from held-out photos: as an estimate, or with a guarantee."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import beta, binom

from gpify_ros.confidence.evidence import Evidence, Goal
from gpify_ros.decision import ACCEPTS_NOTHING

BOUND_LEVEL = 0.9
# The share of right answers given up to move the threshold away from the unknowns.
MARGIN = 0.01

# Where to look must be settled before looking, so these photos place the grid and are not tested.
PILOT_SHARE = 0.1
# A sequence stops at its first failure, so several start, where these shares are accepted.
STARTS = (0.3, 0.6, 1.0)
GRID = 200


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


def guarantee_threshold(
    known: np.ndarray,
    right: np.ndarray,
    unknown: np.ndarray,
    classes: int,
    goal: Goal,
    level: float,
    seed: int,
    floor: float = 0.0,
) -> tuple[float, Evidence]:
    """`known` and `unknown` are confidences. With no unknowns, it covers known classes only.

    This is Learn then Test (Angelopoulos and others, 2021) with fixed-sequence testing. If the
    photos are independent draws from what the robot will see, the risk at the threshold exceeds
    the goal with probability at most `1 - level`. No threshold under `floor` is tried.
    """
    goal = goal if len(unknown) else replace(goal, unknown_share=0.0)
    random = np.random.default_rng(seed)
    pilot, tested = np.split(
        random.permutation(len(known)), [int(np.ceil(PILOT_SHARE * len(known)))]
    )
    floor = max(floor, lowest_threshold(classes))
    levels = np.quantile(known[pilot], np.linspace(1 - STARTS[0], 0, GRID))
    # float32, because that is what the message carries.
    thresholds = np.maximum(np.r_[levels, np.linspace(levels[-1], floor, GRID // 4)], floor)
    thresholds = thresholds.astype(np.float32)

    confidence, is_right = _stream(known[tested], right[tested], unknown, goal, random)
    wrong, accepted = (count_accepted(c, thresholds) for c in (confidence[~is_right], confidence))
    pointwise = risk_bound(wrong, accepted, 1 - (1 - level) / len(STARTS))
    bound = np.ones(len(thresholds))
    for share in STARTS:
        start = round((GRID - 1) * (share - STARTS[0]) / (1 - STARTS[0]))
        bound[start:] = np.minimum(bound[start:], np.maximum.accumulate(pointwise[start:]))

    curve = HeldOutCurve(thresholds, known, right, [unknown] if len(unknown) else [], goal)
    threshold, evidence = curve.choose(bound, len(unknown))
    return threshold, replace(evidence, guarantee=level)


def _stream(
    known: np.ndarray,
    right: np.ndarray,
    unknown: np.ndarray,
    goal: Goal,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Independent draws from the mix of known and unknown, for which a binomial test is exact.

    It is as long as both supplies almost surely allow. Should one run out, the missing frames
    count as wrongly accepted, which can only make the test stricter.
    """
    share = goal.unknown_share
    lengths = np.arange(len(known) + len(unknown) + 1)
    shortage = binom.sf(len(unknown), lengths, share) + binom.sf(len(known), lengths, 1 - share)
    length = int(lengths[shortage < 0.001].max())
    unknowns = random.binomial(length, share)
    knowns = min(length - unknowns, len(known))
    drawn = np.r_[known[:knowns], random.permutation(unknown)[:unknowns]]
    confidence = np.pad(drawn, (0, length - len(drawn)), constant_values=1)
    return confidence, np.pad(right[:knowns], (0, length - knowns))
