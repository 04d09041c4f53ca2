"""What every runtime offers, and what may be asked of one."""

from typing import NamedTuple, Protocol

import numpy as np


class Wishes(NamedTuple):
    fast: bool = True
    bulk: bool = False
    """Many frames at once matter more than the time for one."""
    reduced: bool = True
    """Without it, a fast runtime keeps to float32."""
    threads: int = 0
    """0 takes every core."""


class Runtime(Protocol):
    name: str
    workers: int
    """How many threads it takes to keep it busy."""

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """One uint8 frame of any size to one float32 row. Safe in any thread."""
