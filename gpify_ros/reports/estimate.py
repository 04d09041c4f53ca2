"""A figure and its interval."""

from dataclasses import dataclass

import numpy as np

LEVEL = 0.95
TAILS = ((1 - LEVEL) / 2, (1 + LEVEL) / 2)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @staticmethod
    def around(value: float | np.ndarray, draws: np.ndarray) -> "Estimate | None":
        """None for a figure that the data do not define."""
        if np.isnan(value):
            return None
        low, high = np.nanquantile(draws, TAILS)
        return Estimate(float(value), min(float(low), float(value)), max(float(high), float(value)))


def percent(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"
