"""What is kept of a replay for its summary and report: a few numbers a frame, and some pictures."""

from array import array
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpify_ros.bags.labels import Labels
from gpify_ros.gate.machine import Reason, State
from gpify_ros.model.attempt import Attempt
from gpify_ros.reports.pages import thumbnail

THUMBNAIL = 160
WORST = 12
# Of the wrong accepts within this many seconds, the report shows one.
MOMENT_SECONDS = 2
FRAME = np.dtype(
    [
        (name, float)
        for name in ("time", "status", "class_id", "softmax", "pr", "confidence", "span")
    ]
)


class Change(NamedTuple):
    time: float
    reason: Reason
    label: str


@dataclass(frozen=True)
class Moment:
    time: float
    what: str
    """Why the gate locked, or the status of a wrong accept."""
    label: str
    confidence: float
    truth: str | None
    picture: str


class Trace:
    """Times are in seconds from the bag's first message."""

    def __init__(self, labels: Labels, length: float, picture_bytes: int) -> None:
        self.labels, self.length = labels, length
        self.changes = [Change(0, Reason.STARTING, "")]
        self.stops: list[Moment] = []
        self.dropped = 0
        self.first_failure = ""
        self._worst: dict[int, Moment] = {}
        self._frames = array("d")
        self._picture_bytes = picture_bytes
        self._newest: np.ndarray | None = None

    @property
    def frames(self) -> np.ndarray:
        """A record of `FRAME` for each judged frame."""
        return np.frombuffer(self._frames, FRAME)

    @property
    def worst(self) -> list[Moment]:
        return sorted(self._worst.values(), key=lambda moment: -moment.confidence)

    def frame(self, time: float, judged: Attempt) -> None:
        result, self._newest = judged.result, judged.rgb
        self.first_failure = self.first_failure or judged.cause
        scores = result.softmax_probability, result.in_distribution_probability, result.confidence
        self._frames.extend(
            (time, result.status, result.class_id, *scores, self.labels.index_at(time))
        )
        truth, key = self.labels.at(time), int(time // MOMENT_SECONDS)
        if not result.accepted or truth in (None, result.label) or judged.rgb is None:
            return
        rivals = self.worst[WORST - 1 :] if key not in self._worst else [self._worst[key]]
        if all(result.confidence > rival.confidence for rival in rivals):
            picture = thumbnail(judged.rgb, THUMBNAIL)
            self._worst[key] = Moment(
                time, "accepted", result.label, result.confidence, truth, picture
            )
            kept = self.worst[:WORST]
            self._worst = {k: m for k, m in self._worst.items() if m in kept}

    def state(self, time: float, state: State) -> None:
        before, verdict = self.changes[-1], state.verdict
        if state.reason == before.reason:
            return
        self.changes.append(Change(time, state.reason, verdict.label))
        if before.reason == Reason.OPEN:
            picture = ""
            if self._newest is not None and self._picture_bytes > 0:
                picture = thumbnail(self._newest, THUMBNAIL)
                self._picture_bytes -= len(picture)
            what, truth = state.reason.name.lower(), self.labels.at(time)
            if status := state.declined_as:
                what += f": {status.name.lower()}"
            self.stops.append(Moment(time, what, verdict.label, verdict.confidence, truth, picture))

    def finish(self) -> None:
        self._newest = None

    def stretches(self) -> list[tuple[float, float, Change]]:
        """The start and the end of each state of the gate."""
        ends = [change.time for change in self.changes[1:]] + [
            max(self.length, self.changes[-1].time)
        ]
        return [(change.time, end, change) for change, end in zip(self.changes, ends, strict=True)]
