"""What is kept of a replay, and how it compares with the user's labels. See docs/bags.md."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from gpify_ros.data.labels import Labels, Span
from gpify_ros.decision import Status, highest_accepting_threshold, is_reserved
from gpify_ros.gate.state_machine import Reason, State
from gpify_ros.model.model import FrameOutcome
from gpify_ros.reports import TAILS, Estimate, thumbnail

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

# Frames of one labelled range, within this many seconds, count as one observation.
BLOCK_SECONDS = 10
THRESHOLDS = 21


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
        """A record of `FRAME` for each classified frame."""
        return np.frombuffer(self._frames, FRAME)

    @property
    def worst(self) -> list[Moment]:
        return sorted(self._worst.values(), key=lambda moment: -moment.confidence)

    def frame(self, time: float, outcome: FrameOutcome) -> None:
        result, self._newest = outcome.result, outcome.rgb
        self.first_failure = self.first_failure or outcome.cause
        scores = result.softmax_probability, result.in_distribution_probability, result.confidence
        self._frames.extend(
            (time, result.status, result.class_id, *scores, self.labels.index_at(time))
        )
        truth, key = self.labels.at(time), int(time // MOMENT_SECONDS)
        if not result.accepted or truth in (None, result.label) or outcome.rgb is None:
            return
        rivals = self.worst[WORST - 1 :] if key not in self._worst else [self._worst[key]]
        if all(result.confidence > rival.confidence for rival in rivals):
            picture = thumbnail(outcome.rgb, THUMBNAIL)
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


@dataclass(frozen=True)
class TradeOff:
    threshold: float
    known_accepted: float | None
    risk: Estimate | None


@dataclass(frozen=True)
class Locking:
    """Of the ranges in which the gate should not be open."""

    ranges: int
    already_locked: int
    never_locked: int
    median_seconds: float | None
    """Of those in which an open gate did lock, as `worst_seconds` is."""
    worst_seconds: float | None


@dataclass(frozen=True)
class Scores:
    labelled_frames: int
    wrong_accepts: int
    risk: Estimate | None
    """The share of labelled, accepted frames that are wrong. None if there are none."""
    known_accepted: float | None
    wrongly_open_seconds: float
    open_share: float | None
    """Of the time that shows an allowed class."""
    needless_stops: int
    needless_stops_per_hour: float | None
    time_to_lock: Locking
    trade_off: list[TradeOff]


def block_risk(wrong: np.ndarray, blocks: np.ndarray) -> Estimate | None:
    """Clopper and Pearson's interval, with Kish's effective number of blocks as its sample size."""
    if not len(wrong):
        return None
    sizes = np.unique(blocks, return_counts=True)[1].astype(float)
    count, share = sizes.sum() ** 2 / np.square(sizes).sum(), float(wrong.mean())
    errors, others = share * count, (1 - share) * count
    low = beta.ppf(TAILS[0], errors, others + 1) if errors else 0
    high = beta.ppf(TAILS[1], errors + 1, others) if others else 1
    return Estimate(share, float(low), float(high))


def score(traces: Sequence[Trace], classes: Sequence[str], allowed: set[str]) -> Scores:
    labelled = [_labelled(trace, number, classes) for number, trace in enumerate(traces)]
    frames, truth, blocks = (np.concatenate(column) for column in zip(*labelled, strict=True))
    wrong, known = frames["class_id"] != truth, truth >= 0

    def accepting(accepted: np.ndarray) -> tuple[float | None, Estimate | None]:
        share = float(accepted[known].mean()) if known.any() else None
        return share, block_risk(wrong[accepted], blocks[accepted])

    accepted = frames["status"] == Status.ACCEPTED
    known_accepted, risk = accepting(accepted)
    openings = [pair for trace in traces for pair in _openings(trace)]
    good = [(span, opened) for span, opened in openings if span.label in allowed]
    good_seconds = sum(span.end - span.start for span, _ in good)
    good_open = sum(end - start for _, opened in good for start, end, _ in opened)
    needless = sum(stop.truth in allowed for trace in traces for stop in trace.stops)
    thresholds = np.linspace(1 / len(classes), 1, THRESHOLDS)[1:-1]
    confidence = highest_accepting_threshold(frames["confidence"], frames["status"])
    return Scores(
        labelled_frames=len(frames),
        wrong_accepts=int((wrong & accepted).sum()),
        risk=risk,
        known_accepted=known_accepted,
        wrongly_open_seconds=sum(
            end - start
            for span, opened in openings
            for start, end, label in opened
            if label != span.label
        ),
        open_share=good_open / good_seconds if good_seconds else None,
        needless_stops=needless,
        needless_stops_per_hour=3600 * needless / good_seconds if good_seconds else None,
        time_to_lock=_locking([pair for pair in openings if pair[0].label not in allowed]),
        trade_off=[TradeOff(float(t), *accepting(confidence >= t)) for t in thresholds],
    )


_Opened = list[tuple[float, float, str]]


def _labelled(
    trace: Trace, number: int, classes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labelled frames, each one's true class or -2, and its block."""
    frames = trace.frames[trace.frames["span"] >= 0]
    span, spans = frames["span"].astype(int), trace.labels.spans
    numbers = {name: index for index, name in enumerate(classes) if not is_reserved(name)}
    truth = np.array([numbers.get(each.label, -2) for each in spans], int)[span]
    starts = np.array([each.start for each in spans])[span]
    # A block is named by its start. The imaginary part keeps the bags apart.
    blocks = starts + (frames["time"] - starts) // BLOCK_SECONDS * BLOCK_SECONDS + 1j * number
    return frames, truth, blocks


def _openings(trace: Trace) -> list[tuple[Span, _Opened]]:
    """For each labelled range, when in it the gate was open, and on which label."""
    opened = [
        (a, b, change.label) for a, b, change in trace.stretches() if change.reason == Reason.OPEN
    ]
    found = []
    for span in trace.labels.spans:
        first = bisect_left(opened, span.start, key=lambda stretch: stretch[1])
        last = bisect_right(opened, span.end, key=lambda stretch: stretch[0])
        cut = [(max(a, span.start), min(b, span.end), label) for a, b, label in opened[first:last]]
        found.append((span, cut))
    return found


def _locking(openings: list[tuple[Span, _Opened]]) -> Locking:
    entered = [(span, o[0][1]) for span, o in openings if o and o[0][0] == span.start]
    delays = [end - span.start for span, end in entered if end < span.end]
    return Locking(
        ranges=len(openings),
        already_locked=len(openings) - len(entered),
        never_locked=len(entered) - len(delays),
        median_seconds=median(delays) if delays else None,
        worst_seconds=max(delays, default=None),
    )
