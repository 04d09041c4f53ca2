"""Serves frames of any size from graphs that each take one size."""

import logging
from collections import deque
from collections.abc import Callable

import numpy as np

from gpify_ros.model.framing import squared

Graph = Callable[[np.ndarray], np.ndarray]

_log = logging.getLogger(__name__)

# One goes to the frames of the check at load.
MAX_GRAPHS = 5
# CUDA's antialiased resize runs out of shared memory on very large reductions.
MAX_SIDE = 4096
STEADY_FRAMES = 3


class FrameSizes:
    """A size gets its own graph once it has come `STEADY_FRAMES` times in a row.

    Capturing costs as much as many frames. So a size that is passing, as in a folder of mixed
    photos, is resized on the CPU and goes through the graph for the network's own size. So is
    any size after the first `limit`, because a graph's memory cannot be given back.
    """

    def __init__(
        self, size: int, capture: Callable[[tuple[int, ...]], Graph], limit: int = MAX_GRAPHS
    ) -> None:
        self._capture, self._limit = capture, limit
        self._native_shape = (size, size, 3)
        self._native = capture(self._native_shape)
        self._graphs: dict[tuple[int, ...], Graph] = {}
        self._recent: deque[tuple[int, ...]] = deque(maxlen=STEADY_FRAMES)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        shape = rgb.shape
        self._recent.append(shape)
        steady = self._recent.count(shape) == STEADY_FRAMES
        wanted = steady and shape != self._native_shape and max(shape) <= MAX_SIDE
        if wanted and shape not in self._graphs and len(self._graphs) < self._limit:
            try:
                self._graphs[shape] = self._capture(shape)
            except RuntimeError as error:
                _log.warning("Frames of shape %s are resized on the CPU: %s", shape, error)
                self._graphs[shape] = self._through_native
        return self._graphs.get(shape, self._through_native)(rgb)

    def _through_native(self, rgb: np.ndarray) -> np.ndarray:
        return self._native(squared(rgb, self._native_shape[0]))
