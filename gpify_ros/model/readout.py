"""Lays a frame's scores out as one row, so that a runtime hands back a single small array."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.density import CONCENTRATION
from gpify_ros.confidence.scorer import GPify

# About three times what bfloat16 typically moves a class's cosine by.
COSINE_ROUNDING = 0.0015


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
    def __init__(self, scorer: GPify) -> None:
        super().__init__()
        self.scorer = scorer
        # What that rounding does to the log-odds of softmax, and of Pr.
        self._softmax_slack = COSINE_ROUNDING * 2**0.5 * scorer.logit_scale.item()
        self._pr_slack = COSINE_ROUNDING * 2 * CONCENTRATION * scorer.pr_slope.item()
        self.eval()

    def forward(self, features: Tensor) -> Tensor:
        scores = self.scorer(features)
        scalars = torch.stack([getattr(scores, name).float() for name in _SCALARS], dim=1)
        return torch.cat([scalars, scores.class_confidences, features], dim=1)

    def unpack(self, values: np.ndarray) -> Row:
        start, end = len(_SCALARS), len(_SCALARS) + self.scorer.classes
        return Row._make([*values[:start].tolist(), values[start:end], values[end:]])

    def is_close_call(self, values: np.ndarray, threshold: float) -> bool:
        """Whether rounding in the backbone could have changed the label or the status."""
        row = self.unpack(values)
        softmax, pr = row.softmax_probability, row.in_distribution_probability
        softmax_slack = self._softmax_slack * softmax * (1 - softmax)
        pr_slack = self._pr_slack * pr * (1 - pr)
        return (
            row.margin < self._softmax_slack
            or abs(row.confidence - threshold) < softmax_slack + pr_slack
            or abs(pr - 0.5) < pr_slack
            or (pr > 0.5 and abs(softmax - threshold) < softmax_slack)
        )
