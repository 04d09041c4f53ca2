"""What every runtime offers."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import numpy as np

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Runtime(Protocol):
    name: str
    workers: int
    """How many threads it takes to keep it busy."""

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """One contiguous uint8 frame of any size to one float32 row. Safe in any thread."""


def keep_busy(
    runtime: Runtime, work: Callable[[Item], Outcome], items: Iterable[Item]
) -> Iterator[Outcome]:
    """`map(work, items)`, in order, on as many threads as suit the runtime that `work` calls."""
    pool = ThreadPoolExecutor(runtime.workers)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
