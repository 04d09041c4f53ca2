"""The CUDA runtime: one upload, one graph from pixels to scores, and one wait."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpify_ros.confidence.cuda_graph import WARM_UP_RUNS, CudaGraphs
from gpify_ros.confidence.scorer import Scorer
from gpify_ros.images.preprocessing import ImageBatch, resize_on_device
from gpify_ros.runtimes.runtime import (
    MAX_BATCH,
    InferenceGraph,
    Network,
    Outputs,
    Runtime,
    RuntimeOptions,
    joined,
)

Step = Callable[[Tensor], dict[str, Tensor]]
Graph = Callable[[np.ndarray], Outputs]
Shape = tuple[int, ...]

_log = logging.getLogger(__name__)
# One goes to the frames of the validation at load.
MAX_FRAME_GRAPHS = 5
# CUDA's antialiased resize runs out of shared memory on very large reductions.
MAX_SIDE = 4096
STEADY_FRAMES = 3


class CudaGraphRuntime(Runtime):
    name = "CUDA graph f32"
    # One thread runs the graph while the others decode.
    workers = min(8, os.cpu_count() or 1)

    def __init__(
        self,
        network: Network,
        scorer: Scorer | None,
        device: torch.device,
        options: RuntimeOptions,
        reduced: bool = False,
        compiled: bool = False,
    ) -> None:
        self.name = f"CUDA graph {'f16' if reduced else 'f32'}{', compiled' * compiled}"
        self._variant = partial(CudaGraphRuntime, network, scorer, device, options)
        self._reduced, self._compiled, self._lock = reduced, compiled, threading.Lock()
        dtype = torch.float16 if reduced else torch.float32
        step = device_step(network.backbone, scorer, device, dtype, compiled)
        self._graphs = GraphsByShape(network.size, partial(_Graph, step, device))

    @staticmethod
    def serves(device: torch.device, options: RuntimeOptions) -> bool:
        return options.fast and device.type == "cuda"

    def __call__(self, images: ImageBatch) -> Outputs:
        with self._lock:
            return self._graphs(images)

    def reduced_precision(self) -> Runtime:
        return self._variant(reduced=True)

    def compiled(self) -> Runtime | None:
        return None if self._compiled else self._variant(reduced=self._reduced, compiled=True)


def device_step(
    backbone: Any, scorer: Scorer | None, device: torch.device, dtype: torch.dtype, compiled: bool
) -> Step:
    """What a graph records. Only the backbone takes `dtype`, because a density needs float32."""
    backbone = deepcopy(backbone).to(device)
    backbone.network.to(dtype, memory_format=torch.channels_last)
    size = backbone.preprocessing.size
    graph = InferenceGraph(backbone, deepcopy(scorer)).to(device)
    # Each batch size would compile again and stall a frame, so only single images are compiled.
    for_one: Step = torch.compile(graph, dynamic=False) if compiled else graph

    @torch.inference_mode(False)
    @torch.no_grad()
    def step(images: Tensor) -> dict[str, Tensor]:
        run: Step = for_one if len(images) == 1 else graph
        return run(resize_on_device(images, size))

    return step


class GraphsByShape:
    """A graph takes one shape, and its memory cannot be given back, so few shapes get one.

    A batch is resized on the CPU, and padded to a power of two. A single image is uploaded as it
    is, and resized in the graph, once its size has come `STEADY_FRAMES` times in a row.
    """

    def __init__(self, size: int, capture: Callable[[Shape], Graph]) -> None:
        self._capture, self._square = capture, (size, size, 3)
        self._single = capture((1, *self._square))
        self._batches: dict[Shape, Graph | None] = {(1, *self._square): self._single}
        self._frames: dict[Shape, Graph | None] = {}
        self._recent: deque[Shape] = deque(maxlen=STEADY_FRAMES)

    def __call__(self, images: ImageBatch) -> Outputs:
        if len(images) == 1 and (graph := self._for_frame(images.crops[0].shape)):
            return graph(images.crops[0][None])
        starts = range(0, len(images), MAX_BATCH)
        return joined(self._run_batch(images.pixels[at : at + MAX_BATCH]) for at in starts)

    def _for_frame(self, shape: Shape) -> Graph | None:
        self._recent.append(shape)
        steady = self._recent.count(shape) == STEADY_FRAMES
        wanted = steady and shape != self._square and max(shape) <= MAX_SIDE
        if wanted and shape not in self._frames and len(self._frames) < MAX_FRAME_GRAPHS:
            self._frames[shape] = self._try_capture((1, *shape))
        return self._frames.get(shape)

    def _run_batch(self, pixels: np.ndarray) -> Outputs:
        shape = (1 << (len(pixels) - 1).bit_length(), *self._square)
        if shape not in self._batches:
            self._batches[shape] = self._try_capture(shape)
        graph = self._batches[shape]
        return graph(pixels) if graph else joined(self._single(each[None]) for each in pixels)

    def _try_capture(self, shape: Shape) -> Graph | None:
        try:
            return self._capture(shape)
        except RuntimeError as error:
            _log.warning("Images of shape %s get no graph of their own: %s", shape, str(error))
            return None


class _Graph:
    """One shape of batch, captured between pinned buffers."""

    # Outside inference mode, so that the buffers can be written whatever mode a caller is in.
    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(self, step: Step, device: torch.device, shape: Shape) -> None:
        graphs = CudaGraphs.on(device)
        images = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        uploaded = torch.zeros(shape, dtype=torch.uint8, device=device)
        example: dict[str, Tensor] = {}
        for _ in range(WARM_UP_RUNS):
            graphs.warm_up(lambda: example.update(step(uploaded)))
        outputs = {
            name: torch.zeros(value.shape, dtype=value.dtype, pin_memory=True)
            for name, value in example.items()
        }

        def run() -> None:
            uploaded.copy_(images, non_blocking=True)
            for name, value in step(uploaded).items():
                outputs[name].copy_(value, non_blocking=True)

        self._replay, self._images = graphs.capture(run), images.numpy()
        self._outputs = {name: value.numpy() for name, value in outputs.items()}

    def __call__(self, images: np.ndarray) -> Outputs:
        np.copyto(self._images[: len(images)], images)
        self._replay()
        return {name: values[: len(images)].copy() for name, values in self._outputs.items()}
