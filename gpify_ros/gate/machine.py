"""Decides, from verdicts and two clocks, whether a robot may act. See docs/gate.md."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from gpify_ros.settings import GateSettings
from gpify_ros.times import SECOND

_ACCEPTED = 1


class Reason(IntEnum):
    STARTING = 0
    OPEN = 1
    CONFIRMING = 2
    DECLINED = 3
    NO_RESULT = 4
    LABEL_NOT_ALLOWED = 5
    LABEL_CHANGED = 6
    MODEL_CHANGED = 7
    OLD_STAMP = 8
    REPEATED_STAMP = 9
    ZERO_STAMP = 10
    FUTURE_STAMP = 11
    TIME_JUMP = 12
    CLOCK_STALLED = 13
    SILENCE = 14
    STOPPED = 15
    CONFLICT = 16


class Now(NamedTuple):
    """In nanoseconds. ROS time may jump or stand still, and steady time cannot."""

    ros: int
    steady: int


@dataclass(frozen=True)
class Verdict:
    image_stamp: int = 0
    accepted: bool = False
    class_id: int = -1
    label: str = ""
    confidence: float = 0.0
    model_id: str = ""

    @staticmethod
    def of(result: Any, image_stamp: int) -> "Verdict":
        """From a `Result` or a `ClassificationConfidence`, whose status must agree."""
        accepted = result.accepted and result.status == _ACCEPTED
        names = ("class_id", "label", "confidence", "model_id")
        return Verdict(image_stamp, accepted, *(getattr(result, name) for name in names))

    def fields(self) -> dict[str, Any]:
        """Those that `GateState` carries."""
        return {name: value for name, value in vars(self).items() if name != "accepted"}


@dataclass(frozen=True)
class State:
    reason: Reason = Reason.STARTING
    verdict: Verdict = Verdict()
    """While open, the newest accepted one. While locked, the last that counted."""

    @property
    def open(self) -> bool:
        return self.reason == Reason.OPEN


class Gate:
    """Call `receive` with each verdict, and `tick` for each heartbeat."""

    def __init__(self, settings: GateSettings) -> None:
        self.state = State()
        self._settings = settings
        self._timeout = round(settings.timeout * SECOND)
        self._period = round(settings.heartbeat_period * SECOND)
        self._agreeing = self._declined = 0
        self._newest_stamp = 0
        self._last: Now | None = None
        self._clock_moved = self._woke = 0
        self._expiry: Now | None = None

    def tick(self, now: Now) -> State:
        if fault := self._clock_fault(now) or self._silence(now):
            self.hold(fault)
        return self.state

    def receive(self, verdict: Verdict, now: Now) -> State:
        if self._silence(now):
            self.hold(Reason.SILENCE)
        if fault := self._clock_fault(now) or self._stamp_fault(verdict.image_stamp, now):
            self._lock(fault, verdict)
        elif verdict.accepted:
            self._accept(verdict, now)
        else:
            self._decline(verdict)
        if not self._agreeing:
            # Whatever locked the gate stays its reason for as long as verdicts come.
            self._expire_after(0, now)
        return self.state

    def hold(self, reason: Reason) -> State:
        """Lock it for a fault that comes with no verdict."""
        self._lock(reason, self.state.verdict)
        return self.state

    def _accept(self, verdict: Verdict, now: Now) -> None:
        if not self._settings.allows(verdict.label):
            self._lock(Reason.LABEL_NOT_ALLOWED, verdict)
            return
        before, reason = self.state.verdict, None
        if self._agreeing and verdict.model_id != before.model_id:
            reason = Reason.MODEL_CHANGED
        elif self._agreeing and verdict.label != before.label:
            reason = Reason.LABEL_CHANGED
        self._agreeing, self._declined = 1 if reason else self._agreeing + 1, 0
        enough = self._agreeing >= self._settings.unlock_after
        self.state = State(reason or (Reason.OPEN if enough else Reason.CONFIRMING), verdict)
        age = 0 if self._settings.use_receipt_time else max(0, now.ros - verdict.image_stamp)
        self._expire_after(age, now)

    def _decline(self, verdict: Verdict) -> None:
        self._declined += 1
        if verdict.class_id < 0:
            self._lock(Reason.NO_RESULT, verdict)
        elif self.state.open and verdict.model_id != self.state.verdict.model_id:
            self._lock(Reason.MODEL_CHANGED, verdict)
        elif not self.state.open or self._declined >= self._settings.lock_after:
            self._lock(Reason.DECLINED, verdict)

    def _lock(self, reason: Reason, verdict: Verdict) -> None:
        self.state, self._agreeing = State(reason, verdict), 0

    def _expire_after(self, age: int, now: Now) -> None:
        self._expiry = Now(now.ros + self._timeout - age, now.steady + self._timeout - age)

    def _silence(self, now: Now) -> Reason | None:
        expiry = self._expiry
        late = expiry is not None and (now.ros > expiry.ros or now.steady > expiry.steady)
        return Reason.SILENCE if late else None

    def _clock_fault(self, now: Now) -> Reason | None:
        last, self._last = self._last, now
        if last is None or now.ros != last.ros:
            self._clock_moved = now.steady
        if last is not None:
            if now.steady - last.steady > self._timeout + self._period:
                self._woke = now.steady
            passed = now.ros - last.ros
            if not 0 <= passed <= now.steady - last.steady + self._timeout:
                self._newest_stamp = 0
                self._expire_after(0, now)
                return Reason.TIME_JUMP
        # Simulated time is zero until the first message on /clock.
        stalled = now.ros == 0 or now.steady - self._clock_moved > self._timeout
        return Reason.CLOCK_STALLED if stalled else None

    def _stamp_fault(self, stamp: int, now: Now) -> Reason | None:
        newest = self._newest_stamp
        if self._settings.use_receipt_time:
            if self._woke and now.steady < self._woke + self._timeout:
                # The gate itself was frozen, so this verdict may have waited for any time.
                return Reason.OLD_STAMP
            # A camera's own clock may be wrong, but one that stops or goes back is still a fault.
            self._newest_stamp = stamp
            if stamp and stamp == newest:
                return Reason.REPEATED_STAMP
            return Reason.TIME_JUMP if stamp < newest else None
        if stamp == 0:
            return Reason.ZERO_STAMP
        if stamp > now.ros + self._settings.future_tolerance * SECOND:
            return Reason.FUTURE_STAMP
        if stamp == newest:
            return Reason.REPEATED_STAMP
        if stamp < max(newest, now.ros - self._timeout):
            return Reason.OLD_STAMP
        self._newest_stamp = stamp
        return None
