"""Keeps reduced precision from deciding a close call."""

from collections.abc import Callable

import numpy as np

from gpify_ros.model.runtimes.runtime import Runtime


class SecondLook:
    """Runs `quick`, and then `exact` for the few frames whose verdict rounding could change."""

    def __init__(
        self, quick: Runtime, exact: Runtime, close_call: Callable[[np.ndarray], bool]
    ) -> None:
        self.name, self.workers = quick.name, quick.workers
        self.quick, self.exact, self.close_call = quick, exact, close_call

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        row = self.quick(rgb)
        return self.exact(rgb) if self.close_call(row) else row
