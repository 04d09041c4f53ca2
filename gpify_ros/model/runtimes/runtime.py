"""What every runtime offers."""

from typing import Protocol

import numpy as np


class Runtime(Protocol):
    name: str
    workers: int
    """How many threads it takes to keep it busy."""

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """One contiguous uint8 frame of any size to one float32 row. Safe in any thread."""
