"""Turns cosines into softmax probabilities, and log-likelihoods into `Pr(x)`."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import cross_entropy

# Real frames differ more than held-out photos do, and a saturated softmax cannot rank them.
LABEL_SMOOTHING = 0.05
# However remote the stand-ins are, a real unknown may be nearer. So none counts as further below
# the known photos' median than this many times their 5th percentile is, plus one nat.
FENCE = 4


class Logistic(NamedTuple):
    slope: float
    intercept: float
    loss: float


def fit_logit_scale(cosines: Tensor, labels: Tensor) -> float:
    """Temperature scaling."""

    def loss(log_scale: float) -> float:
        logits = cosines * math.exp(log_scale)
        return cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING).item()

    return math.exp(minimize_scalar(loss, bounds=(0, math.log(1000)), method="bounded").x)


def fit_pr(log_likelihood: Tensor, known: Tensor, weight: Tensor) -> Logistic:
    """Platt scaling with a slope that cannot be negative, so that less likely is never safer."""
    is_known = known.numpy()
    values = log_likelihood.double().numpy()
    low, typical = np.quantile(values[is_known], (0.05, 0.5))
    values = np.maximum(values, typical - FENCE * (typical - low) - 1)
    centre, spread = np.median(values), values.std() + 1e-9
    x = np.stack([(values - centre) / spread, np.ones_like(values)], axis=1)
    knowns, unknowns = is_known.sum(), (~is_known).sum()
    target = np.where(is_known, (knowns + 1) / (knowns + 2), 1 / (unknowns + 2))
    share = (weight / weight.sum()).numpy()

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = x @ line
        return share @ (np.logaddexp(0, z) - target * z), (share * (expit(z) - target)) @ x

    best = minimize(loss_and_gradient, [1.0, 0.0], jac=True, bounds=[(0.1, None), (None, None)])
    slope = best.x[0] / spread
    return Logistic(float(slope), float(best.x[1] - slope * centre), float(best.fun))
