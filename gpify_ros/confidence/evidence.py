"""What a threshold aims at and rests on. It needs no torch, so that a manifest reads quickly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from statistics import fmean

from gpify_ros.errors import InputError

FOLDS = 5
MIN_PER_CLASS = FOLDS


class Reference(str, Enum):
    """The paper's three ways to make the set `S` of log-likelihoods (section 5.3)."""

    TRAIN = "train"
    STD_1 = "std1"
    OPTIMISED = "optimised"


@dataclass(frozen=True)
class Goal:
    max_risk: float = 0.05
    """The share of accepted frames that may be wrong or unknown."""
    unknown_share: float = 0.2
    """The share of all frames that show unknown things."""

    def __post_init__(self) -> None:
        if not 0 < self.max_risk < 1:
            raise InputError(
                f"max risk is {self.max_risk}: give a share between 0 and 1, such as 0.05"
            )
        if not 0 <= self.unknown_share < 1:
            raise InputError(
                f"unknown share is {self.unknown_share}: give a share from 0 to under 1, "
                "such as 0.2"
            )

    def for_photos(self, some_unknown: bool, unknown_share: float | None) -> "Goal":
        """With the share that a user asks for. Unknown photos count unless told not to."""
        if unknown_share and not some_unknown:
            raise InputError("--unknown-share needs photos of unknown things: give --unknown")
        if unknown_share is None:
            unknown_share = self.unknown_share or Goal.unknown_share * some_unknown
        return replace(self, unknown_share=unknown_share)


@dataclass(frozen=True)
class Evidence:
    """Figures from photos that the scorer was not fitted on."""

    goal: Goal
    photos: int
    unknown_photos: int
    """Real ones, not pseudo-unknowns."""
    accuracy: float
    known_accepted: float
    unknown_accepted: float
    risk: float | None
    """The share of accepted frames that are wrong or unknown. None if nothing is accepted."""
    lowest_supported_risk: float
    """The smallest `max_risk` at which anything would be accepted."""
    guarantee: float | None = None
    """The probability that the goal is met. None where the figures are only estimates."""
    known_at_floor: float = 0.0
    """The share of known photos whose `Pr` is 0, as when the paper's flow has collapsed."""
    known_unfamiliar: float = 0.0
    """The share of known photos whose `Pr` is under 0.5."""

    @property
    def supported_max_risk(self) -> float:
        """`lowest_supported_risk`, rounded up to a whole percent."""
        return math.ceil(100 * self.lowest_supported_risk) / 100

    def with_pr(self, pr: Sequence[float]) -> "Evidence":
        """Add what the `Pr` of the known photos shows."""
        return replace(
            self,
            known_at_floor=fmean(value == 0 for value in pr),
            known_unfamiliar=fmean(value < 0.5 for value in pr),
        )
