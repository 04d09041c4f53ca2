"""What the frames' headers say: their times, a wrong clock, and a topic that mixes cameras.

Times are whole nanoseconds.
"""

from collections import deque
from collections.abc import Sequence
from statistics import median
from typing import Any

from gpify_ros.settings import GateSettings

SECOND = 10**9

HOLD = 5 * SECOND
"""A conflict lasts this long after the last sign of it."""


# rclpy's own Time refuses a negative stamp, which a faulty camera can send.
def nanoseconds(stamp: Any) -> int:
    return int(stamp.sec * SECOND + stamp.nanosec)


def stamp_fields(time: int) -> dict[str, int]:
    seconds, rest = divmod(time, SECOND)
    return {"sec": min(seconds, 2**31 - 1), "nanosec": rest}


def clock_offset(stamps: Sequence[int], arrivals: Sequence[int]) -> float:
    """How many seconds after its stamp a frame typically arrives, transport included."""
    return median(a - stamp for stamp, a in zip(stamps, arrivals, strict=True)) / SECOND


def stamp_fault(
    stamps: Sequence[int], arrivals: Sequence[int], gate: GateSettings | None = None
) -> tuple[str, str] | None:
    """What would keep a gate locked, by default one with the default settings, and the fix."""
    gate = gate or GateSettings()
    if not any(stamps):
        return (
            "The camera's stamps are zero",
            "Stamp the frames, or set the gate's use_receipt_time",
        )
    if len(stamps) > 2 and len(set(stamps[-3:])) == 1:
        return "The camera repeats one stamp", "It seems frozen: restart its driver"
    offset = clock_offset(stamps, arrivals)
    if -gate.future_tolerance <= offset <= gate.timeout:
        return None
    side = "behind" if offset > 0 else "ahead of"
    return (
        f"Clock offset: the camera's stamps are {abs(offset):.2f} s {side} their arrival",
        "Sync the clocks with chrony, and check use_sim_time. A real delay needs a longer timeout "
        "in the gate, and a camera with no usable clock needs use_receipt_time",
    )


class Publishers:
    """Tells whether more than one publisher is sending.

    DDS lists a killed publisher for up to 20 s, so the count alone would hold up its successor.
    Each publisher numbers its messages: a successor goes back once, and rivals again and again.
    """

    def __init__(self) -> None:
        self._listed = self._sequence = self._steps_back = self._until = 0

    def rivals(self, time: int, listed: int, sequence: int | None) -> bool:
        """`sequence` is None where ROS does not give it, and then the count decides."""
        if listed != self._listed:
            self._listed, self._steps_back, self._until = listed, 0, 0
        if sequence is None:
            return listed > 1
        previous, self._sequence = self._sequence, sequence
        if listed > 1 and sequence <= previous:
            self._steps_back += 1
            self._until = time + HOLD if self._steps_back > 1 else 0
        return time < self._until


class Headers:
    """Tells from the frames themselves that a topic mixes cameras, or crops of one frame.

    The classifier takes only the newest frame, so it could pass over the very one that shows
    something unknown. Every frame that arrives is therefore noted here.
    """

    def __init__(self) -> None:
        self._frame_ids: deque[tuple[int, str]] = deque(maxlen=16)
        self._stamp, self._payload, self._stamp_shared = 0, b"", False
        self._cause, self._until = "", 0

    def conflict(self, time: int, stamp: int, frame_id: str, payload: bytes) -> str:
        """Why the frames cannot all be from one camera, or else empty."""
        ids = self._frame_ids
        if ids and frame_id == ids[-1][1]:
            ids.pop()
        elif any(name == frame_id and time < seen + HOLD for seen, name in ids):
            names = " and ".join(f"{name[:40]!r}" for name in sorted([frame_id, ids[-1][1]]))
            self._cause, self._until = f"frames from {names} take turns", time + HOLD
        ids.append((time, frame_id))
        if stamp == self._stamp:
            self._stamp_shared |= bool(stamp) and payload != self._payload
        elif self._stamp_shared:
            # A stamp that never moves on is a stopped clock, which the gate names itself.
            self._cause, self._until = "different pictures share one stamp", time + HOLD
            self._stamp_shared = False
        self._stamp, self._payload = stamp, payload
        return self._cause if time < self._until else ""
