"""The figures of a replay, as `replay.json` holds them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpify_ros.model.model import Model
from gpify_ros.model.result import Status
from gpify_ros.replay.scoring import Scores, score
from gpify_ros.replay.trace import Trace
from gpify_ros.settings import GateSettings


@dataclass(frozen=True)
class Figures:
    frames: int
    dropped: int
    accepted: int
    ambiguous: int
    unfamiliar: int
    bad_images: int
    inference_errors: int
    other_declines: dict[str, int]
    """Frames with any other status, by its name."""
    seconds: float
    stops: int
    gate_seconds: dict[str, float]
    """How long the gate was open, and locked for each reason."""
    labels: Scores | None


@dataclass(frozen=True)
class _Source:
    bag: str
    topic: str
    results: str
    """The folder of the bag of verdicts."""
    notes: list[str]


@dataclass(frozen=True)
class BagSummary(Figures, _Source):
    pass


@dataclass(frozen=True)
class _Run:
    format: str
    model_id: str
    threshold: float
    latency: float
    max_rate: float
    gate: dict[str, Any]


@dataclass(frozen=True)
class Summary(Figures, _Run):
    """Its figures are over all the bags that could be replayed."""

    bags: list[BagSummary]
    failed: dict[str, str]


def figures(traces: Sequence[Trace], model: Model, gate: GateSettings) -> Figures:
    def count(status: Status) -> int:
        return sum(int((trace.frames["status"] == status).sum()) for trace in traces)

    seconds: Counter[str] = Counter()
    for start, end, change in (stretch for trace in traces for stretch in trace.stretches()):
        seconds[change.reason.name.lower()] += end - start  # type: ignore[assignment]
    allowed = set(filter(gate.allows, model.classes))
    labelled = any(trace.labels.spans for trace in traces)
    return Figures(
        frames=sum(len(trace.frames) + trace.dropped for trace in traces),
        dropped=sum(trace.dropped for trace in traces),
        accepted=count(Status.ACCEPTED),
        ambiguous=count(Status.AMBIGUOUS),
        unfamiliar=count(Status.UNFAMILIAR),
        bad_images=count(Status.BAD_IMAGE),
        inference_errors=count(Status.INFERENCE_ERROR),
        other_declines={
            each.name.lower(): count(each)
            for each in Status
            if each >= Status.BLANK and count(each)
        },
        seconds=sum(trace.length for trace in traces),
        stops=sum(len(trace.stops) for trace in traces),
        gate_seconds={name: round(value, 3) for name, value in seconds.most_common() if value},
        labels=score(traces, model.classes, allowed) if labelled else None,
    )
