"""The CUDA runtime: upload, resize, backbone, head, flow, GPify and download as one graph."""

import os
import threading
from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from gpify_ros.model.backbone import Backbone
from gpify_ros.model.framing import resize
from gpify_ros.model.readout import Readout, Whole
from gpify_ros.model.runtimes.frame_sizes import FrameSizes

_WARM_UP_RUNS = 3
# Shared by all models, because torch allows only one capture at a time in a process.
_ONE_AT_A_TIME = threading.Lock()


class CudaGraphRuntime:
    def __init__(
        self,
        backbone: Backbone,
        tail: Readout | None,
        device: torch.device,
        reduced: bool,
        compiled: bool = False,
    ) -> None:
        self.name = f"CUDA graph {'f16' if reduced else 'f32'}{', compiled' * compiled}"
        # One thread runs the graph while the others decode.
        self.workers = min(8, os.cpu_count() or 1)
        self._device = device
        self._stream = torch.cuda.Stream(device)
        dtype = torch.float16 if reduced else torch.float32
        with torch.cuda.device(device):
            step = frame_step(backbone, tail, device, dtype, compiled)
            self._stream.wait_stream(torch.cuda.current_stream())
            with _ONE_AT_A_TIME:
                self._sizes = FrameSizes(
                    backbone.preprocessing.size, lambda shape: _Graph(step, shape, self._stream)
                )

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        with _ONE_AT_A_TIME, torch.cuda.device(self._device):
            return self._sizes(rgb)


def frame_step(
    backbone: Backbone,
    tail: Readout | None,
    device: torch.device,
    dtype: torch.dtype,
    compiled: bool,
) -> Callable[[Tensor], Tensor]:
    """A frame on `device` to its row. Only the network takes `dtype`: a density needs float32."""
    backbone = deepcopy(backbone).to(device)
    backbone.network.to(dtype, memory_format=torch.channels_last)
    size = backbone.preprocessing.size
    network: Callable[[Tensor], Tensor] = Whole(backbone, deepcopy(tail)).to(device)
    if compiled:
        # The resize stays outside, so one compilation serves every size of frame.
        network = torch.compile(network, dynamic=False)

    @torch.inference_mode(False)
    @torch.no_grad()
    def step(frame: Tensor) -> Tensor:
        return network(resize(frame, size).float().round().contiguous()[None])[0]

    # Compiling happens on first use, and must not hold up frames behind the lock.
    step(torch.zeros(size, size, 3, device=device))
    return step


class _Graph:
    """One frame size, captured between a pinned frame and a pinned row."""

    # Outside inference mode, so that the buffers can be written whatever mode a caller is in.
    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self, step: Callable[[Tensor], Tensor], shape: tuple[int, ...], stream: torch.cuda.Stream
    ) -> None:
        self._stream = stream
        self._frame = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        with torch.cuda.stream(stream):
            self._uploaded = torch.zeros(shape, dtype=torch.uint8, device=stream.device)
            # cuDNN and cuBLAS set themselves up on first use, which a capture does not allow.
            for _ in range(_WARM_UP_RUNS):
                row = step(self._uploaded)
        stream.synchronize()
        self._row = torch.zeros(row.shape, dtype=row.dtype, pin_memory=True)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._uploaded.copy_(self._frame, non_blocking=True)
            self._row.copy_(step(self._uploaded), non_blocking=True)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        np.copyto(self._frame.numpy(), rgb)
        with torch.cuda.stream(self._stream):
            self._graph.replay()
        self._stream.synchronize()
        return self._row.numpy().copy()
