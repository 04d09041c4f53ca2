"""Runs a training step as a CUDA graph, because launching its small kernels costs the most."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_STEPS = 3


class ReplayedStep:
    """Each call is exactly one step. Each size of batch gets a graph, after a few plain steps."""

    def __init__(self, step: Callable[[Tensor], None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)
        self._calls: Counter[int] = Counter()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, batch: Tensor) -> None:
        self._calls[size := len(batch)] += 1
        with torch.cuda.device(self._device):
            if self._calls[size] <= _WARM_UP_STEPS:
                # Autograd must have met the stream that it is captured on.
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self._step(batch)
                torch.cuda.current_stream().wait_stream(self._stream)
                return
            if size not in self._graphs:
                graph, place = self._graphs[size] = torch.cuda.CUDAGraph(), batch.clone()
                with torch.cuda.graph(
                    graph, stream=self._stream, capture_error_mode="thread_local"
                ):
                    self._step(place)
            graph, place = self._graphs[size]
            place.copy_(batch)
            graph.replay()
