"""Plays one bag through the model and the gate, on the bag's own clock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpify_ros.data.bags import Bag, Frame
from gpify_ros.decision import Result
from gpify_ros.gate.stamps import SECOND, Headers, stamp_fault
from gpify_ros.gate.state_machine import Gate, Now, State
from gpify_ros.model.model import FrameOutcome, Model
from gpify_ros.parallel import ProgressCallback, threaded_map, tracked
from gpify_ros.replay.result_bag import ResultBag
from gpify_ros.replay.scoring import Trace
from gpify_ros.reports import WriteRow
from gpify_ros.settings import ClassifierSettings, GateSettings

# A recorder's clock can jump by years, so a long silence has heartbeats only at its ends.
_QUIET_BEATS = 600

_RESULT_FIELDS = ("label", "confidence", "softmax_probability", "in_distribution_probability")
COLUMNS = ("bag", "time", "received_ns", "stamp_ns", "truth", "status", *_RESULT_FIELDS, "gate")
_STAMPS_CHECKED = 100


class ScheduledFrame(NamedTuple):
    frame: Frame
    published: int | None
    """When its verdict goes out. None if a newer frame pushed it out."""


def schedule(frames: Iterable[Frame], latency: float, max_rate: float) -> Iterator[ScheduledFrame]:
    """As the node does, it takes the newest frame whenever it is free."""
    delay = round(latency * SECOND)
    busy = max(delay, round(SECOND / max_rate) if max_rate else 0)
    pending, free = iter(frames), 0
    waiting = next(pending, None)
    while waiting is not None:
        start, following = max(waiting.received, free), next(pending, None)
        if following is not None and following.received < start:
            yield ScheduledFrame(waiting, None)
        else:
            yield ScheduledFrame(waiting, start + delay)
            free = start + busy
        waiting = following


class ReplayedGate:
    def __init__(
        self, settings: GateSettings, start: int, publish: Callable[[int, State], None]
    ) -> None:
        self._gate, self._publish = Gate(settings), publish
        self._period = round(settings.heartbeat_period * SECOND)
        self._next_beat = start

    def receive(self, time: int, result: Result, stamp: int) -> State:
        state = self._gate.receive_result(result, stamp, Now(time, time))
        self._publish(time, state)
        return state

    def wait_until(self, time: int) -> None:
        quiet = 0
        while self._next_beat < time:
            state = self._gate.tick(Now(self._next_beat, self._next_beat))
            self._publish(self._next_beat, state)
            quiet += not state.open
            skipped = (time - self._next_beat) // self._period - 2 if quiet > _QUIET_BEATS else 0
            self._next_beat += max(1, skipped) * self._period


@dataclass(frozen=True)
class Player:
    model: Model
    classifier: ClassifierSettings
    gate: GateSettings
    latency: float
    write_row: WriteRow
    report: ProgressCallback

    def play(self, bag: Bag, topic: str, trace: Trace, results: ResultBag) -> list[str]:
        """Fill in the trace, the results and the table, and return any notes on the stamps."""
        frame_id = ""
        stamps: deque[tuple[int, int]] = deque(maxlen=_STAMPS_CHECKED)

        def publish(time: int, state: State) -> None:
            results.state(time, state, frame_id)
            trace.state((time - bag.start) / SECOND, state)

        gate = ReplayedGate(self.gate, bag.start, publish)
        turns = schedule(bag.frames(topic), self.latency, self.classifier.max_rate)
        pending = threaded_map(self._classify, _with_conflicts(turns), self.model.runtime.workers)
        total, stage = bag.topics[topic].count, f"Replaying {bag.name}"
        for (frame, published), outcome in tracked(pending, total, stage, self.report):
            time = (frame.received - bag.start) / SECOND
            row = [str(bag.path), time, frame.received, frame.stamp, trace.labels.at(time)]
            if published is None or outcome is None:
                trace.dropped += 1
                self.write_row([*row, "dropped", *[None] * (len(_RESULT_FIELDS) + 1)])
                continue
            gate.wait_until(published)
            result, frame_id = outcome.result, frame.frame_id
            trace.frame(time, outcome)
            results.verdict(published, result, frame.stamp, frame_id)
            state = gate.receive(published, result, frame.stamp)
            values = [getattr(result, name) for name in _RESULT_FIELDS]
            self.write_row([*row, result.status.name.lower(), *values, state.reason.name.lower()])
            if outcome.rgb is not None:
                stamps.append((frame.stamp, frame.received))
        gate.wait_until(bag.end)
        trace.finish()
        if not stamps or self.gate.use_receipt_time:
            return []
        fault = stamp_fault([s for s, _ in stamps], [time for _, time in stamps], self.gate)
        return [". ".join(fault)] if fault else []

    def _classify(
        self, noted: tuple[ScheduledFrame, str]
    ) -> tuple[ScheduledFrame, FrameOutcome | None]:
        turn, conflict = noted
        if turn.published is None:
            return turn, None
        return turn, self.model.predict_message(turn.frame.message, turn.frame.topic.name, conflict)


def _with_conflicts(turns: Iterable[ScheduledFrame]) -> Iterator[tuple[ScheduledFrame, str]]:
    headers = Headers()
    for turn in turns:
        frame = turn.frame
        if not (frame.stamp or frame.frame_id):  # It has no header, or cannot be parsed.
            yield turn, ""
        else:
            yield turn, headers.conflict(frame.received, frame.stamp, frame.frame_id, frame.payload)
