"""What a model's own threshold lets through.

The intervals are Jeffreys', because a bootstrap of photos with no errors would claim certainty.
"""

from dataclasses import dataclass

import numpy as np

from gpify_ros.evaluation.metrics import Kind
from gpify_ros.reports.estimate import Estimate

_DRAWS = 20_000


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
