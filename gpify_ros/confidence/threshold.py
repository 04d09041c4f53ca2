"""Chooses the confidence at which frames are accepted."""

from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from gpify_ros.confidence.evidence import ACCEPTS_NOTHING

# The chance that the risk on the held-out photos' own distribution is under its bound.
BOUND_LEVEL = 0.9
# The share of right answers given up to move the threshold away from the unknowns.
MARGIN = 0.01


class Choice(NamedTuple):
    threshold: float
    risk: float | None
    lowest_supported_risk: float


def choose_threshold(
    confidence: np.ndarray, right: np.ndarray, weight: np.ndarray, classes: int, max_risk: float
) -> Choice:
    """Accept as many right answers as an upper bound on the weighted risk allows.

    The bound is Clopper-Pearson's, at Kish's effective sample size. The threshold is at least
    halfway from `1/C` to 1, which no frame reaches with `Pr` under 0.5.
    """
    order = np.argsort(-confidence, kind="stable")
    confidence, right, weight = confidence[order], right[order], weight[order].astype(np.float64)
    accepted, kept = weight.cumsum(), (weight * right).cumsum()
    risk = np.clip(1 - kept / accepted, 0, 1)
    size = accepted**2 / (weight**2).cumsum()
    bound = beta.ppf(BOUND_LEVEL, risk * size + 1, np.maximum((1 - risk) * size, 1e-9))
    # A threshold cannot part frames of equal confidence.
    possible = np.append(confidence[:-1] > confidence[1:], True)
    possible &= confidence >= (1 + 1 / classes) / 2
    lowest = float(bound[possible].min(initial=1))
    safe = possible & (bound <= max_risk)
    if not safe.any():
        return Choice(ACCEPTS_NOTHING, None, lowest)
    cut = np.argmax(safe & (kept >= (1 - MARGIN) * kept[safe].max()))
    return Choice(float(confidence[cut]), float(risk[cut]), lowest)
