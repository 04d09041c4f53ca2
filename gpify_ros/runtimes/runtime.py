"""What every runtime computes and offers, and the eager one that the others must match."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.cuda_graph import full_float32
from gpify_ros.confidence.scorer import Scorer, Scores
from gpify_ros.images.preprocessing import ImageBatch

MAX_BATCH = 16
"""A larger batch runs in parts, which bounds the memory."""
SCORE_NAMES = (*Scores._fields, "grain")
Outputs = dict[str, np.ndarray]
"""`features` and, where there is a scorer, `SCORE_NAMES`. Each has a row for each image."""


class RuntimeOptions(NamedTuple):
    fast: bool = True
    bulk: bool = False
    """Many frames at once matter more than the time for one."""
    reduced: bool = True
    """Without it, a fast runtime keeps to float32."""
    threads: int = 0
    """0 takes every core."""


class Network(Protocol):
    """A backbone that is built only when it is asked for."""

    @property
    def backbone(self) -> Any: ...

    @property
    def size(self) -> int: ...

    @property
    def identity(self) -> str: ...


class ScoreGraph(nn.Module):
    """All that follows the backbone. It stays in float32, which a density needs."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer
        self.eval()

    def forward(self, features: Tensor, pixels: Tensor) -> tuple[Tensor, ...]:
        """In the order of `SCORE_NAMES`."""
        grain = self.scorer.grain_of(pixels)
        return (*self.scorer.forward(features, grain), grain)


class InferenceGraph(nn.Module):
    """`(N, size, size, 3)` pixels to `Outputs`. Every runtime is made from this."""

    def __init__(self, backbone: nn.Module, scorer: Scorer | None) -> None:
        super().__init__()
        self.backbone, self.scores = backbone, scorer and ScoreGraph(scorer)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        outputs = {"features": self.backbone(pixels)}
        if self.scores is not None:
            scores = self.scores.forward(outputs["features"], pixels)
            outputs.update(zip(SCORE_NAMES, scores, strict=True))
        return outputs


class Runtime(ABC):
    """It starts in float32. To add one, subclass this and list it in `select.RUNTIMES`."""

    name: str
    workers: int
    """How many threads it takes to keep it busy."""

    @abstractmethod
    def __init__(
        self, network: Network, scorer: Scorer | None, device: torch.device, options: RuntimeOptions
    ) -> None: ...

    @staticmethod
    @abstractmethod
    def serves(device: torch.device, options: RuntimeOptions) -> bool: ...

    @abstractmethod
    def __call__(self, images: ImageBatch) -> Outputs:
        """Safe in any thread."""

    def reduced_precision(self) -> "Runtime | None":
        """The same with the backbone in 16 bits, where the device has that."""
        return None

    def compiled(self) -> "Runtime | None":
        """The same with kernels that are slow to make, where there are any."""
        return None


class EagerRuntime(Runtime):
    """PyTorch in float32: the reference, and the last resort."""

    name, workers = "plain float32", 2

    def __init__(
        self, network: Network, scorer: Scorer | None, device: torch.device, options: RuntimeOptions
    ) -> None:
        graph, self._device = InferenceGraph(network.backbone, scorer), device
        self._graph = graph if device.type == "cpu" else deepcopy(graph).to(device)

    @staticmethod
    def serves(device: torch.device, options: RuntimeOptions) -> bool:
        return True

    def __call__(self, images: ImageBatch) -> Outputs:
        with torch.inference_mode(), full_float32(self._device):
            parts = torch.from_numpy(images.pixels).split(MAX_BATCH)
            outputs = (self._graph(part.to(self._device)) for part in parts)
            return joined({n: v.cpu().numpy() for n, v in each.items()} for each in outputs)


def joined(parts: Iterable[Outputs]) -> Outputs:
    first, *rest = parts
    if not rest:
        return first
    return {name: np.concatenate([part[name] for part in (first, *rest)]) for name in first}
