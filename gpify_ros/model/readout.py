"""Lays a frame's scores out as one row, so that a runtime hands back a single small array."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.scores import Scorer


class Row(NamedTuple):
    class_id: float
    confidence: float
    softmax_probability: float
    in_distribution_probability: float
    log_likelihood: float
    margin: float
    grain: float
    class_confidences: np.ndarray
    features: np.ndarray
    """For the check of a runtime against the model's probes."""


_SCORES = Row._fields[:6]


class Readout(nn.Module):
    """A runtime's tail: all that follows the backbone, and stays in float32."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer
        self.eval()

    def forward(self, features: Tensor, pixels: Tensor) -> Tensor:
        return self.rows(features, self.scorer.grain_of(pixels))

    def rows(self, features: Tensor, grain: Tensor) -> Tensor:
        scores = self.scorer(features, grain=grain)
        scalars = torch.stack([*(getattr(scores, name).float() for name in _SCORES), grain], dim=1)
        return torch.cat([scalars, scores.class_confidences, features], dim=1)

    def unpack(self, values: np.ndarray) -> Row:
        start, end = len(_SCORES) + 1, len(_SCORES) + 1 + self.scorer.classes
        return Row._make([*values[:start].tolist(), values[start:end], values[end:]])


class Whole(nn.Module):
    """Pixels to rows. With no tail, the rows are the features."""

    def __init__(self, backbone: nn.Module, tail: Readout | None) -> None:
        super().__init__()
        self.backbone, self.tail = backbone, tail

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.backbone(pixels)
        return features if self.tail is None else self.tail.forward(features, pixels)
