"""The classifier's recent history, published on /diagnostics each second as REP 107 asks."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from statistics import median

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from std_msgs.msg import Header

from gpify_ros.confidence.evidence import Evidence
from gpify_ros.decision import Result, Status
from gpify_ros.gate.stamps import SECOND, clock_offset, stamp_fault
from gpify_ros.gate.state_machine import Now
from gpify_ros.nodes.conversions import steady_timer

WINDOW = 5 * SECOND
# The share of unfamiliar frames is taken over at most the first, and at least the second.
FAMILIARITY_FRAMES, ENOUGH_FRAMES = 300, 20


class Level(IntEnum):
    """As in `DiagnosticStatus`."""

    OK = 0
    WARN = 1
    ERROR = 2


Problem = tuple[Level, str]


@dataclass(frozen=True)
class FrameRecord:
    result: Result
    stamp: int
    arrival: Now
    started: int
    """In steady nanoseconds, as `finished` is."""
    finished: int
    cause: str
    """Why there is no result."""


class Health:
    """The executor's thread and the inference's thread both write to it."""

    def __init__(self, evidence: Evidence) -> None:
        share = evidence.goal.unknown_share
        self._expected = share + (1 - share) * evidence.known_unfamiliar
        self._since = time.monotonic_ns()
        self._lock = threading.Lock()
        self._arrivals: deque[int] = deque()
        self._records: deque[FrameRecord] = deque()
        self._unfamiliar: deque[bool] = deque(maxlen=FAMILIARITY_FRAMES)
        self._statuses: Counter[Status] = Counter()
        self._dropped = 0
        self.working_since: int | None = None

    def arrived(self, steady: int, dropped_another: bool) -> None:
        with self._lock:
            self._arrivals.append(steady)
            self._dropped += dropped_another

    def record(self, record: FrameRecord) -> None:
        with self._lock:
            self._records.append(record)
            self._statuses[record.result.status] += 1
            if record.result.class_id >= 0:
                self._unfamiliar.append(record.result.in_distribution_probability < 0.5)

    def report(self, steady: int) -> tuple[list[Problem], dict[str, object]]:
        with self._lock:
            while self._arrivals and self._arrivals[0] < steady - WINDOW:
                self._arrivals.popleft()
            while self._records and self._records[0].finished < steady - WINDOW:
                self._records.popleft()
            seconds = max(1, min(WINDOW, steady - self._since)) / SECOND
            values: dict[str, object] = {
                "rate in (Hz)": round(len(self._arrivals) / seconds, 1),
                "rate out (Hz)": round(len(self._records) / seconds, 1),
                "judged frames": self._statuses.total(),
                "dropped frames": self._dropped,
                "bad frames": self._statuses[Status.BAD_IMAGE],
                "inference errors": self._statuses[Status.INFERENCE_ERROR],
            }
            problems = [] if self._arrivals else [(Level.WARN, "No frames are arriving")]
            if (since := self.working_since) and steady - since > WINDOW:
                stuck = (steady - since) / SECOND
                problems.append((Level.ERROR, f"One inference has run for {stuck:.0f} s"))
            problems += self._failures()
            for more, figures in (self._times(), self._familiarity()):
                problems += more
                values |= figures
        return problems, values

    def _failures(self) -> list[Problem]:
        causes = {each.result.status: each.cause for each in self._records}
        levels = {
            Status.INFERENCE_ERROR: Level.ERROR,
            Status.CONFLICT: Level.ERROR,
            Status.BAD_IMAGE: Level.WARN,
        }
        return [(level, causes[status]) for status, level in levels.items() if status in causes]

    def _times(self) -> tuple[list[Problem], dict[str, object]]:
        if not (good := [each for each in self._records if each.result.class_id >= 0]):
            return [], {}
        latencies = [(each.finished - each.started) / 1e6 for each in good]
        stamps, arrivals = [each.stamp for each in good], [each.arrival.ros for each in good]
        fault = stamp_fault(stamps, arrivals)
        return [(Level.WARN, ". ".join(fault))] if fault else [], {
            "latency (ms)": round(median(latencies), 1),
            "worst latency (ms)": round(max(latencies), 1),
            "clock offset (ms)": round(1000 * clock_offset(stamps, arrivals), 1),
        }

    def _familiarity(self) -> tuple[list[Problem], dict[str, object]]:
        if len(self._unfamiliar) < ENOUGH_FRAMES:
            return [], {}
        share = sum(self._unfamiliar) / len(self._unfamiliar)
        text = (
            f"{share:.0%} of frames are unfamiliar, and training expected {self._expected:.0%}. "
            "Check the lens and the light, or train with photos from here"
        )
        far_more = share > (1 + self._expected) / 2
        return [(Level.WARN, text)] if far_more else [], {"unfamiliar share": round(share, 2)}


def publish_diagnostics(
    node: Node, report: Callable[[], tuple[list[Problem], dict[str, object]]]
) -> None:
    publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish() -> None:
        problems, values = report()
        problems.sort(key=lambda problem: -problem[0])
        status = DiagnosticStatus(
            level=bytes([problems[0][0] if problems else Level.OK]),
            name=f"{node.get_fully_qualified_name()}: classifier",
            message=". ".join(text for _, text in problems) or "OK",
            hardware_id=node.resolve_topic_name("image"),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        header = Header(stamp=node.get_clock().now().to_msg())
        publisher.publish(DiagnosticArray(header=header, status=[status]))

    steady_timer(node, 1.0, publish)
