"""GPify's formula, and what the scorers of both recipes share."""

import logging
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.evidence import ACCEPTS_NOTHING, Evidence
from gpify_ros.confidence.grain import Grain
from gpify_ros.confidence.logits import are_probabilities, refuse_percentages
from gpify_ros.errors import InputError

_log = logging.getLogger(__name__)


def gpify(softmax: Tensor, pr: Tensor) -> Tensor:
    """`(softmax - 1/C) * Pr + 1/C` for each of `C` classes (GPify, section 4.3).

    With two classes, the second value is the sigmoid form of section 4.2.

    >>> gpify(torch.tensor([1.0, 0.0]), torch.tensor(0.5)).tolist()
    [0.75, 0.25]
    """
    chance = 1 / softmax.shape[-1]
    return (softmax - chance) * pr.unsqueeze(-1) + chance


class Scores(NamedTuple):
    """One value for each row of features, named as in `ClassificationConfidence`."""

    class_id: Tensor
    confidence: Tensor
    softmax_probability: Tensor
    in_distribution_probability: Tensor
    log_likelihood: Tensor
    class_confidences: Tensor
    accepted: Tensor
    margin: Tensor
    """How far the largest logit leads the next. The message does not carry it."""


class Scorer(nn.Module, ABC):
    """A head, a flow, and a map from the flow's log-likelihood to `Pr`."""

    has_photos: Tensor

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.dim = dim
        self.classes = classes
        self.threshold = ACCEPTS_NOTHING
        self.takes_probabilities = False
        """Whether it was fitted on probabilities, and so expects them in place of logits."""
        self._warned_of_probabilities = False
        self.evidence: Evidence | None = None
        self.grain: Grain | None = None
        self.register_buffer("has_photos", torch.zeros(classes, dtype=torch.bool))

    @abstractmethod
    def logits_and_log_likelihood(self, features: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def in_distribution_probability(self, log_likelihood: Any) -> Tensor: ...

    def grain_of(self, pixels: Tensor) -> Tensor:
        return pixels[:, 0, 0, 0].float() * 0 if self.grain is None else self.grain.forward(pixels)

    def with_grain(self, log_likelihood: Tensor, grain: Tensor | None) -> Tensor:
        if self.grain is None or grain is None:
            return log_likelihood
        return log_likelihood + self.grain.log_density(grain)

    def forward(self, features: Any, logits: Any = None, grain: Tensor | None = None) -> Scores:
        """Score `(..., D)` features. Without `(..., C)` logits, its own head classifies."""
        features = self._rows("features", features, self.dim)
        # The threshold was set in float32, and half precision would move frames across it.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            own_logits, log_likelihood = self.logits_and_log_likelihood(features)
        log_likelihood = self.with_grain(log_likelihood, grain)
        logits = own_logits if logits is None else self._logits(logits)
        if logits.shape[:-1] != features.shape[:-1]:
            raise InputError("features and logits differ in number: give one row of each a photo")
        softmax = logits.softmax(-1)
        class_id = logits.argmax(-1)
        pr = self.in_distribution_probability(log_likelihood)
        class_confidences = gpify(softmax, pr)
        confidence = class_confidences.amax(-1)
        known = self.has_photos.index_select(0, class_id.reshape(-1)).view_as(class_id)
        leaders = logits.topk(2).values
        return Scores(
            class_id=class_id,
            confidence=confidence,
            softmax_probability=softmax.amax(-1),
            in_distribution_probability=pr,
            log_likelihood=log_likelihood,
            class_confidences=class_confidences,
            accepted=(confidence >= self.threshold) & known,
            margin=leaders[..., 0] - leaders[..., 1],
        )

    def _logits(self, values: Any) -> Tensor:
        outputs = self._rows("logits", values, self.classes)
        # One row of logits may sum to 1 by chance, and reading it as probabilities would make it
        # look surer than it is. Several rows do not.
        several = int(outputs.isfinite().all(-1).sum()) > 1
        if several:
            refuse_percentages(outputs)
        if not are_probabilities(outputs):
            if self.takes_probabilities and (outputs < torch.inf).all(-1).any():
                raise InputError(
                    "the scorer was fitted on probabilities, and these are not: give their softmax"
                )
            return outputs
        if self.takes_probabilities or several:
            return outputs.clamp(min=torch.finfo(outputs.dtype).tiny).log()
        if not self._warned_of_probabilities:
            self._warned_of_probabilities = True
            _log.warning(
                "A row of logits sums to 1. If the network gives probabilities, "
                "set scorer.takes_probabilities = True, or it will accept nothing."
            )
        return outputs

    def _tensor(self, values: Any) -> Tensor:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
        return tensor.to(next(self.parameters()))

    def _rows(self, name: str, values: Any, width: int) -> Tensor:
        rows = self._tensor(values)
        if rows.dim() == 0 or rows.shape[-1] != width:
            raise InputError(f"{name} have shape {tuple(rows.shape)}: give rows of {width} values")
        return rows
