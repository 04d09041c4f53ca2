"""The verdict on one frame, as `ClassificationConfidence` carries it."""

from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any


class Status(IntEnum):
    NO_RESULT = 0
    ACCEPTED = 1
    AMBIGUOUS = 2
    UNFAMILIAR = 3
    BAD_IMAGE = 4
    INFERENCE_ERROR = 5


@dataclass(frozen=True)
class Roi:
    """The part of the frame that was judged, in pixels."""

    x_offset: int = 0
    y_offset: int = 0
    height: int = 0
    width: int = 0


@dataclass(frozen=True)
class Result:
    status: Status
    threshold: float
    model_id: str
    class_id: int = -1
    label: str = ""
    confidence: float = 0.0
    softmax_probability: float = 0.0
    in_distribution_probability: float = 0.0
    log_likelihood: float = 0.0
    class_confidences: tuple[float, ...] = ()
    roi: Roi = Roi()

    @property
    def accepted(self) -> bool:
        return self.status == Status.ACCEPTED

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"status": self.status.name.lower(), "accepted": self.accepted}


def judge(
    confidence: float, softmax_probability: float, pr: float, threshold: float, possible: bool
) -> Status:
    """`possible` is false for a class with no photos, and for a frame too blank to show it."""
    if confidence >= threshold and possible:
        return Status.ACCEPTED
    if softmax_probability < threshold and pr >= 0.5:
        return Status.AMBIGUOUS
    return Status.UNFAMILIAR
