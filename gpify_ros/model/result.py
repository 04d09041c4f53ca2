"""The verdict on one frame, as `ClassificationConfidence` carries it."""

from dataclasses import asdict, dataclass
from typing import Any

from gpify_ros.status import Status as Status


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


VETOES = (Status.BLANK, Status.UNKNOWN_CLASS, Status.UNTRAINED_CLASS)


def decide(
    confidence: float, softmax_probability: float, pr: float, threshold: float, veto: Status | None
) -> Status:
    """`veto` is one of `VETOES`, which decline a frame at any threshold."""
    if confidence >= threshold and veto is None:
        return Status.ACCEPTED
    if veto:
        return veto
    if pr < 0.5:
        return Status.UNFAMILIAR
    if threshold > 1:
        return Status.ACCEPTS_NOTHING
    return Status.AMBIGUOUS if softmax_probability < threshold else Status.UNFAMILIAR
