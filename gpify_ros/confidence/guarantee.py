"""Sets a frozen scorer's threshold with a finite-sample guarantee.

This is Learn then Test (Angelopoulos and others, 2021) with fixed-sequence testing. If the photos
are independent draws from what the robot will see, the risk at the threshold exceeds the goal with
probability at most `1 - level`.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import binom

from gpify_ros.confidence.evidence import Evidence, Goal
from gpify_ros.confidence.threshold import (
    HeldOutCurve,
    count_accepted,
    lowest_threshold,
    risk_bound,
)

# Where to look must be settled before looking, so these photos place the grid and are not tested.
PILOT_SHARE = 0.1
# A sequence stops at its first failure, so several start, where these shares are accepted.
STARTS = (0.3, 0.6, 1.0)
GRID = 200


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

    No threshold under `floor` is tried.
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
