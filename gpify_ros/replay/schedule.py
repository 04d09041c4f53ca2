"""Which frames a node of a given speed would judge, and when."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpify_ros.bags.frame import Frame
from gpify_ros.times import SECOND


class Turn(NamedTuple):
    frame: Frame
    published: int | None
    """When its verdict goes out. None if a newer frame pushed it out."""


def schedule(frames: Iterable[Frame], latency: float, max_rate: float) -> Iterator[Turn]:
    """As the node does, it takes the newest frame whenever it is free."""
    delay = round(latency * SECOND)
    busy = max(delay, round(SECOND / max_rate) if max_rate else 0)
    pending, free = iter(frames), 0
    waiting = next(pending, None)
    while waiting is not None:
        start, following = max(waiting.received, free), next(pending, None)
        if following is not None and following.received < start:
            yield Turn(waiting, None)
        else:
            yield Turn(waiting, start + delay)
            free = start + busy
        waiting = following
