"""What a threshold rests on. It needs no torch, so that a manifest reads quickly."""

from dataclasses import dataclass

from gpify_ros.errors import InputError

ACCEPTS_NOTHING = 2.0
DEFAULT_MAX_RISK = 0.05
UNKNOWN_SHARE = 0.2
FOLDS = 5
MIN_PER_CLASS = FOLDS


@dataclass(frozen=True)
class Evidence:
    """Estimates from photos that were held out of the fit."""

    photos: int
    accuracy: float
    max_risk: float
    unknown_share: float
    """The share of unknown things in the stream that `risk` assumes."""
    known_accepted: float
    unknown_accepted: float
    risk: float | None
    """The share of accepted frames that are wrong or unknown. None if nothing is accepted."""
    lowest_supported_risk: float
    """The smallest `max_risk` at which anything would be accepted."""
    flow_steps: int


def check_max_risk(max_risk: float) -> None:
    if not 0 < max_risk < 1:
        raise InputError(f"max risk is {max_risk}: give a share between 0 and 1, such as 0.05")
