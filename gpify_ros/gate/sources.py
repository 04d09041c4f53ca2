"""Finds a topic that mixes several cameras, or several crops of one frame.

The classifier judges only the newest frame, so on such a topic it can pass over the very frame that
shows something unknown. Every frame that arrives is therefore noted here, judged or not.
"""

from collections import deque

from gpify_ros.times import SECOND

HOLD = 5 * SECOND
"""A conflict lasts this long after the last sign of it."""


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
    """Tells from the frames themselves, which also works behind a relay and in a bag."""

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


def conflict_message(cause: str) -> str:
    return f"Conflict on the image topic: {cause}. Give each camera or crop a topic of its own"
