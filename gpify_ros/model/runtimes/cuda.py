"""The CUDA runtime: upload, resize, backbone, head, flow, GPify and download as one graph."""

import os
import threading
from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from gpify_ros.confidence.cuda import WARM_UP_RUNS, CudaGraphs
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.readout import Readout, Whole
from gpify_ros.model.runtimes.frame_sizes import MAX_GRAPHS, FrameSizes


class CudaGraphRuntime:
    def __init__(
        self,
        backbone: Backbone,
        tail: Readout | None,
        device: torch.device,
        reduced: bool,
        *,
        compiled: bool = False,
        resizes: bool = True,
    ) -> None:
        """Without `resizes`, the CPU resizes every frame, as in the plain runtime."""
        self.name = graph_name(reduced, compiled)
        # One thread runs the graph while the others decode.
        self.workers = min(8, os.cpu_count() or 1)
        self._lock = threading.Lock()
        dtype = torch.float16 if reduced else torch.float32
        step = frame_step(backbone, tail, device, dtype, compiled)
        self._sizes = FrameSizes(
            backbone.preprocessing.size,
            lambda shape: _Graph(step, shape, device),
            MAX_GRAPHS if resizes else 0,
        )

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        with self._lock:
            return self._sizes(rgb)


def graph_name(reduced: bool, compiled: bool) -> str:
    return f"CUDA graph {'f16' if reduced else 'f32'}{', compiled' * compiled}"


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
        return network(_resize(frame, size))[0]

    return step


def _resize(frame: Tensor, size: int) -> Tensor:
    """`(H, W, 3)` to `(1, size, size, 3)`, as a CPU resizes uint8, for which CUDA has no kernel.

    The width goes first, and each pass rounds half up. The grain would notice other rounding.
    """
    planes = frame[None].permute(0, 3, 1, 2).float()
    for shape in ((len(frame), size), (size, size)):
        if planes.shape[2:] != shape:
            planes = (interpolate(planes, shape, mode="bilinear", antialias=True) + 0.5).floor()
    return planes.permute(0, 2, 3, 1).contiguous()


class _Graph:
    """One frame size, captured between a pinned frame and a pinned row."""

    # Outside inference mode, so that the buffers can be written whatever mode a caller is in.
    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self, step: Callable[[Tensor], Tensor], shape: tuple[int, ...], device: torch.device
    ) -> None:
        graphs = CudaGraphs.on(device)
        frame = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        uploaded = torch.zeros(shape, dtype=torch.uint8, device=device)
        shapes = []
        for _ in range(WARM_UP_RUNS):
            graphs.warm_up(lambda: shapes.append(step(uploaded).shape))
        row = torch.zeros(shapes[0], dtype=torch.float32, pin_memory=True)

        def run() -> None:
            uploaded.copy_(frame, non_blocking=True)
            row.copy_(step(uploaded), non_blocking=True)

        self._replay, self._frame, self._row = graphs.capture(run), frame.numpy(), row.numpy()

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        np.copyto(self._frame, rgb)
        self._replay()
        return self._row.copy()
