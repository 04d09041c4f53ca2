"""Plays one bag through the model and the gate."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpify_ros.bags.bag import Bag
from gpify_ros.gate.machine import State, Verdict
from gpify_ros.gate.sources import Headers
from gpify_ros.gate.stamps import stamp_fault
from gpify_ros.model.attempt import Attempt, attempt
from gpify_ros.model.model import Model
from gpify_ros.progress import Report, tracked
from gpify_ros.replay.gating import ReplayedGate
from gpify_ros.replay.result_bag import ResultBag
from gpify_ros.replay.schedule import Turn, schedule
from gpify_ros.replay.trace import Trace
from gpify_ros.reports.tables import WriteRow
from gpify_ros.settings import ClassifierSettings, GateSettings
from gpify_ros.threads import threaded_map
from gpify_ros.times import SECOND

_RESULT_FIELDS = ("label", "confidence", "softmax_probability", "in_distribution_probability")
COLUMNS = ("bag", "time", "received_ns", "stamp_ns", "truth", "status", *_RESULT_FIELDS, "gate")
_STAMPS_CHECKED = 100


@dataclass(frozen=True)
class Player:
    model: Model
    classifier: ClassifierSettings
    gate: GateSettings
    latency: float
    write_row: WriteRow
    report: Report

    def play(self, bag: Bag, topic: str, trace: Trace, results: ResultBag) -> list[str]:
        """Fill in the trace, the results and the table, and return any notes on the stamps."""
        frame_id = ""
        stamps: deque[tuple[int, int]] = deque(maxlen=_STAMPS_CHECKED)

        def publish(time: int, state: State) -> None:
            results.state(time, state, frame_id)
            trace.state((time - bag.start) / SECOND, state)

        gate = ReplayedGate(self.gate, bag.start, publish)
        turns = schedule(bag.frames(topic), self.latency, self.classifier.max_rate)
        pending = threaded_map(self._judge, _with_conflicts(turns), self.model.runtime.workers)
        total, stage = bag.topics[topic].count, f"Replaying {bag.name}"
        for (frame, published), judged in tracked(pending, total, stage, self.report):
            time = (frame.received - bag.start) / SECOND
            row = [str(bag.path), time, frame.received, frame.stamp, trace.labels.at(time)]
            if published is None or judged is None:
                trace.dropped += 1
                self.write_row([*row, "dropped", *[None] * (len(_RESULT_FIELDS) + 1)])
                continue
            gate.wait_until(published)
            result, frame_id = judged.result, frame.frame_id
            trace.frame(time, judged)
            results.verdict(published, result, frame.stamp, frame_id)
            state = gate.receive(published, Verdict.of(result, frame.stamp))
            values = [getattr(result, name) for name in _RESULT_FIELDS]
            self.write_row([*row, result.status.name.lower(), *values, state.reason.name.lower()])
            if judged.rgb is not None:
                stamps.append((frame.stamp, frame.received))
        gate.wait_until(bag.end)
        trace.finish()
        if not stamps or self.gate.use_receipt_time:
            return []
        fault = stamp_fault([s for s, _ in stamps], [time for _, time in stamps], self.gate)
        return [". ".join(fault)] if fault else []

    def _judge(self, noted: tuple[Turn, str]) -> tuple[Turn, Attempt | None]:
        turn, conflict = noted
        if turn.published is None:
            return turn, None
        return turn, attempt(self.model, turn.frame.picture, conflict)


def _with_conflicts(turns: Iterable[Turn]) -> Iterator[tuple[Turn, str]]:
    headers = Headers()
    for turn in turns:
        frame = turn.frame
        if not (frame.stamp or frame.frame_id):  # It has no header, or cannot be parsed.
            yield turn, ""
        else:
            yield turn, headers.conflict(frame.received, frame.stamp, frame.frame_id, frame.payload)
