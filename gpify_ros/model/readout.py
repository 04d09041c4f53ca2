"""Lays a frame's scores out as one row, so that a runtime hands back a single small array."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.scorer import GPify

# In log-odds: about twice what bfloat16 typically moves a borderline frame by.
CLOSE_CALL = 0.05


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

    def is_close_call(self, threshold: float) -> bool:
        """Whether rounding in the backbone could have changed the label or the status."""
        pr = self.in_distribution_probability
        return (
            self.margin < CLOSE_CALL
            or _near(self.confidence, threshold)
            or _near(pr, 0.5)
            or (pr > 0.5 and _near(self.softmax_probability, threshold))
        )


def _near(probability: float, boundary: float) -> bool:
    return abs(probability - boundary) < CLOSE_CALL * boundary * (1 - boundary)


_SCALARS = Row._fields[:6]


class Readout(nn.Module):
    def __init__(self, scorer: GPify) -> None:
        super().__init__()
        self.scorer = scorer
        self.eval()

    def forward(self, features: Tensor) -> Tensor:
        scores = self.scorer(features)
        scalars = torch.stack([getattr(scores, name).float() for name in _SCALARS], dim=1)
        return torch.cat([scalars, scores.class_confidences, features], dim=1)

    def unpack(self, row: np.ndarray) -> Row:
        start, end = len(_SCALARS), len(_SCALARS) + self.scorer.classes
        return Row._make([*row[:start].tolist(), row[start:end], row[end:]])
