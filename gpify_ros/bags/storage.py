"""What the readers of the three kinds of bag file have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Topic:
    kind: str
    """As ROS 2 spells it, such as `sensor_msgs/msg/Image`."""
    encoding: str = "cdr"
    count: int = 0
    name: str = ""


class Storage(ABC):
    """One file of a bag. Times are when the recorder received a message, in nanoseconds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topics: dict[str, Topic] = {}
        self.start, self.end = 2**63, 0
        self.whole = True
        self.untimed = 0
        """Messages at time 0, which `start` leaves out unless there are no others."""

    def survey(self) -> None:
        """Fill in the topics and the times, from the index or else from all that can be read."""
        try:
            self._read_index()
        except Exception:  # Damage can raise anything in a library.
            self.topics, self.start, self.end = {}, 2**63, 0
            self._count()
        if self.start <= 0:
            self._pass_time_zero()

    def _pass_time_zero(self) -> None:
        whole, first = self.whole, self.end
        with suppress(Exception):  # Damage is reported where the topics or the frames are read.
            for *_, time in self._walk():
                if time > 0:
                    first = min(first, time)
                else:
                    self.untimed += 1
        self.whole, self.start = whole, first

    def _count(self) -> None:
        try:
            for name, topic, time in self._walk():
                self.topics.setdefault(name, topic).count += 1
                self.start, self.end = min(self.start, time), max(self.end, time)
        except Exception:
            self.whole = False

    @abstractmethod
    def _read_index(self) -> None: ...

    @abstractmethod
    def _walk(self) -> Iterator[tuple[str, Topic, int]]:
        """Each message's topic and time, in the file's order. It raises at damage."""

    @abstractmethod
    def messages(self, topic: str) -> Iterator[tuple[int, bytes]]:
        """Times and payloads. It raises at damage."""
