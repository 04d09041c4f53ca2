"""Works on the newest frame, in a thread of its own."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Frame = TypeVar("Frame")


class NewestFrameWorker(Generic[Frame]):
    """A frame that is still waiting when the next one comes is dropped, so results never lag."""

    def __init__(self, work: Callable[[Frame], None], max_rate: float = 0) -> None:
        self._work = work
        self._max_rate = max_rate
        self._waiting: Frame | None = None
        self._stopping = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, frame: Frame) -> bool:
        """Return whether it pushed out a waiting frame."""
        with self._changed:
            dropped, self._waiting = self._waiting is not None, frame
            self._changed.notify()
        return dropped

    def limit(self, max_rate: float) -> None:
        """Start at most this many frames a second. 0 is no limit."""
        with self._changed:
            self._max_rate = max_rate
            self._changed.notify()

    def stop(self) -> None:
        """Return once the frame in hand is finished."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        started = -float("inf")
        while (frame := self._next(started)) is not None:
            started = time.monotonic()
            self._work(frame)

    def _next(self, last_start: float) -> Frame | None:
        with self._changed:
            while not self._stopping:
                rest = last_start + 1 / self._max_rate - time.monotonic() if self._max_rate else 0
                if self._waiting is not None and rest <= 0:
                    frame, self._waiting = self._waiting, None
                    return frame
                self._changed.wait(None if self._waiting is None else min(rest, 60))
        return None
