"""How long work tells its caller where it is, without knowing how that is shown."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Report = Callable[[str, float], None]
"""Takes the name of a stage, and the share of it that is done."""

Item = TypeVar("Item")


def tracked(items: Iterable[Item], total: int, stage: str, report: Report) -> Iterator[Item]:
    for done, item in enumerate(items, 1):
        report(stage, done / total)
        yield item
