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
    class_confidences: np.ndarray
    features: np.ndarray
    """For the check of a runtime against the model's probes."""


_SCALARS = Row._fields[:6]


class Readout(nn.Module):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer
        self.eval()

    def forward(self, features: Tensor) -> Tensor:
        scores = self.scorer(features)
        scalars = torch.stack([getattr(scores, name).float() for name in _SCALARS], dim=1)
        return torch.cat([scalars, scores.class_confidences, features], dim=1)

    def unpack(self, values: np.ndarray) -> Row:
        start, end = len(_SCALARS), len(_SCALARS) + self.scorer.classes
        return Row._make([*values[:start].tolist(), values[start:end], values[end:]])
