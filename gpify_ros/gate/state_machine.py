"""Decides, from verdicts and two clocks, whether a robot may act. See docs/gate.md."""

from collections import deque
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from gpify_ros.decision import Status
from gpify_ros.gate.stamps import SECOND
from gpify_ros.settings import GateSettings

# A frozen driver may go round its buffers, of which V4L2 has at most this many.
_PICTURES_REMEMBERED = 32
_CARRIED = ("class_id", "label", "confidence", "model_id")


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
    REPEATED_IMAGE = 17


WAYS_OUT = {
    Reason.OLD_STAMP: "sync the camera's clock, or raise timeout to what `gpify bench` suggests",
    Reason.REPEATED_STAMP: "the camera seems frozen",
    Reason.ZERO_STAMP: "have the camera stamp its frames, or set use_receipt_time",
    Reason.FUTURE_STAMP: "sync the camera's clock, or check use_sim_time",
    Reason.CLOCK_STALLED: "use_sim_time is set, and /clock stands still",
    Reason.CONFLICT: "give each camera or crop its own topic, classifier, gate and namespace",
    Reason.REPEATED_IMAGE: "the camera repeats its pictures, so it seems frozen. For a simulator "
    "or a test publisher, set allow_repeated_images to true",
    Reason.LABEL_NOT_ALLOWED: "the frame shows a class that is not in allowed_labels",
    Reason.SILENCE: "check the camera and the classifier, or raise timeout",
}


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
    status: int = Status.NO_RESULT
    picture: tuple[float, ...] = ()
    """Its scores, which are equal to the last bit only for the same pixels."""

    @staticmethod
    def of(result: Any, image_stamp: int) -> "Verdict":
        """From a `Result` or a `ClassificationConfidence`, whose status must agree."""
        accepted = result.accepted and result.status == Status.ACCEPTED
        scores = result.log_likelihood, result.softmax_probability, *result.class_confidences[:8]
        picture = scores if result.roi.width else ()  # With no region, no picture was seen.
        carried = {name: getattr(result, name) for name in _CARRIED}
        return Verdict(image_stamp, accepted, **carried, status=result.status, picture=picture)

    def fields(self) -> dict[str, Any]:
        """Those that `GateState` carries."""
        return {name: getattr(self, name) for name in ("image_stamp", *_CARRIED)}


@dataclass(frozen=True)
class State:
    reason: Reason = Reason.STARTING
    verdict: Verdict = Verdict()
    """While open, the newest accepted one. While locked, the last that counted."""

    @property
    def open(self) -> bool:
        return self.reason == Reason.OPEN

    @property
    def declined_as(self) -> Status | None:
        """The status of the frame that locked it, where that is the reason."""
        by_frame = self.reason in (Reason.DECLINED, Reason.NO_RESULT)
        return next((each for each in Status if by_frame and each == self.verdict.status), None)


class Gate:
    """Call `receive_result` with each verdict, and `tick` for each heartbeat."""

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
        self._pictures: deque[tuple[float, ...]] = deque(maxlen=_PICTURES_REMEMBERED)
        self._repeating = False

    def tick(self, now: Now) -> State:
        if fault := self._clock_fault(now) or self._silence(now):
            self.hold(fault)
        return self.state

    def receive_result(self, result: Any, image_stamp: int, now: Now) -> State:
        """The one way from a model to the gate, for the node, `replay` and the demo."""
        return self.receive(Verdict.of(result, image_stamp), now)

    def receive(self, verdict: Verdict, now: Now) -> State:
        self._repeating = self._is_repeat(verdict)
        if silence := self._silence(now):
            self.hold(silence)
        if verdict.status == Status.CONFLICT:
            self._lock(Reason.CONFLICT, verdict)
        elif fault := self._clock_fault(now) or self._stamp_fault(verdict.image_stamp, now):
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
        if self._repeating:
            # It is no new evidence. But some drivers fill their frame rate with copies, so the
            # gate goes on resting on the first of them until that is too old.
            agrees = (verdict.label, verdict.model_id) == (before.label, before.model_id)
            if not (self._agreeing and agrees):
                self._lock(Reason.REPEATED_IMAGE, verdict)
            return
        if self._agreeing and verdict.model_id != before.model_id:
            reason = Reason.MODEL_CHANGED
        elif self._agreeing and verdict.label != before.label:
            reason = Reason.LABEL_CHANGED
        self._agreeing, self._declined = 1 if reason else self._agreeing + 1, 0
        enough = self._agreeing >= self._settings.unlock_after
        self.state = State(reason or (Reason.OPEN if enough else Reason.CONFIRMING), verdict)
        age = 0 if self._settings.use_receipt_time else max(0, now.ros - verdict.image_stamp)
        self._expire_after(age, now)

    def _is_repeat(self, verdict: Verdict) -> bool:
        if self._settings.allow_repeated_images or not verdict.picture:
            return False
        if verdict.picture in self._pictures:
            return True
        self._pictures.append(verdict.picture)
        return False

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
        if not late:
            return None
        return Reason.REPEATED_IMAGE if self._repeating and self._agreeing else Reason.SILENCE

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
