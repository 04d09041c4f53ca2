"""Long work on many items: spread over threads, with its progress reported."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

ProgressCallback = Callable[[str, float], None]
"""Takes the name of a stage, and the share of it that is done."""


Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
_AHEAD = 4
READERS = min(8, 2 * (os.cpu_count() or 1))
"""How many threads it takes to read photos."""


def tracked(
    items: Iterable[Item], total: int, stage: str, report: ProgressCallback
) -> Iterator[Item]:
    for done, item in enumerate(items, 1):
        report(stage, done / total)
        yield item


def threaded_map(
    work: Callable[[Item], Outcome], items: Iterable[Item], threads: int
) -> Iterator[Outcome]:
    """`map(work, items)`, in order, and only a few items ahead of its reader.

    An error or Ctrl-C drops the items not yet started.
    """
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) == _AHEAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
