"""Works on the newest frame, in a thread of its own."""

import threading
from collections.abc import Callable


class NewestFrameWorker:
    """A frame that is still waiting when the next one comes is dropped, so results never lag."""

    def __init__(self, work: Callable[[bytes], None]) -> None:
        self._work = work
        self._waiting: bytes | None = None
        self._stopping = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="gpify-inference", daemon=True)
        self._thread.start()

    def offer(self, frame: bytes) -> None:
        with self._changed:
            self._waiting = frame
            self._changed.notify()

    def stop(self) -> None:
        """Return once the frame in hand is finished."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping or self._waiting is not None)
                if self._stopping or self._waiting is None:
                    return
                frame, self._waiting = self._waiting, None
            self._work(frame)
