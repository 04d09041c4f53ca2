"""GPify: softmax, weighed by the probability that the features are familiar."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.density import Density
from gpify_ros.confidence.evidence import ACCEPTS_NOTHING, Evidence, Goal
from gpify_ros.confidence.whitening import Whitening
from gpify_ros.errors import InputError


def gpify(softmax: Tensor, pr: Tensor) -> Tensor:
    """`(softmax - 1/C) * Pr + 1/C` for each of `C` classes (GPify, section 4.3).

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


class GPify(nn.Module):
    """Scores a network's features and logits. Make one with `GPify.fit`."""

    logit_scale: Tensor
    pr_slope: Tensor
    pr_intercept: Tensor
    has_photos: Tensor

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.dim = dim
        self.classes = classes
        self.threshold = ACCEPTS_NOTHING
        self.evidence: Evidence | None = None
        self.whitening = Whitening(dim)
        self.density = Density(dim + 1, classes)
        self.register_buffer("logit_scale", torch.ones(()))
        self.register_buffer("pr_slope", torch.zeros(()))
        self.register_buffer("pr_intercept", torch.zeros(()))
        self.register_buffer("has_photos", torch.zeros(classes, dtype=torch.bool))

    @staticmethod
    def fit(
        features: Any,
        logits: Any,
        labels: Any,
        groups: Any = None,
        *,
        max_risk: float = Goal.max_risk,
        unknown_share: float = Goal.unknown_share,
        seed: int = 0,
    ) -> "GPify":
        """Fit on a network's outputs for photos that it was not trained on.

        `features` is `(N, D)`, `logits` is `(N, C)` and `labels` holds `N` class numbers, as
        tensors or arrays. Rows that share a value in `groups`, such as their recording, are held
        out together.
        """
        # Fitting needs SciPy and scikit-learn, which a node should not wait to import.
        from gpify_ros.confidence.examples import Examples
        from gpify_ros.confidence.recipe import fit_default

        examples = Examples.checked(features, logits, labels, groups)
        return fit_default(examples, Goal(max_risk, unknown_share), seed)

    def forward(self, features: Any, logits: Any = None) -> Scores:
        """Score `(..., D)` features. Without `(..., C)` logits, its own head classifies."""
        whitened = self.whitening(self._rows("features", features, self.dim))
        if logits is None:
            logits = self.logit_scale * self.cosines(whitened)
        logits = self._rows("logits", logits, self.classes)
        if logits.shape[:-1] != whitened.shape[:-1]:
            raise InputError("features and logits differ in number: give one row of each a photo")
        softmax = logits.softmax(-1)
        class_id = logits.argmax(-1)
        log_likelihood = self.density(whitened)
        pr = self.in_distribution_probability(log_likelihood)
        class_confidences = gpify(softmax, pr)
        confidence = class_confidences.amax(-1)
        known = self.has_photos.index_select(0, class_id.reshape(-1)).view_as(class_id)
        accepted = (confidence >= self.threshold) & known
        leaders = logits.topk(2).values
        return Scores(
            class_id=class_id,
            confidence=confidence,
            softmax_probability=softmax.amax(-1),
            in_distribution_probability=pr,
            log_likelihood=log_likelihood,
            class_confidences=class_confidences,
            accepted=accepted,
            margin=leaders[..., 0] - leaders[..., 1],
        )

    def cosines(self, whitened: Tensor) -> Tensor:
        """The head: each class's cosine. A class with no photos gets less than any cosine."""
        return torch.where(self.has_photos, self.density.base.cosines(whitened), -2.0)

    def in_distribution_probability(self, log_likelihood: Any) -> Tensor:
        """`Pr(x) = sigmoid(pr_slope * log_likelihood + pr_intercept)`."""
        return torch.sigmoid(self.pr_slope * self._tensor(log_likelihood) + self.pr_intercept)

    def _tensor(self, values: Any) -> Tensor:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
        return tensor.to(self.pr_slope)

    def _rows(self, name: str, values: Any, width: int) -> Tensor:
        rows = self._tensor(values)
        if rows.dim() == 0 or rows.shape[-1] != width:
            raise InputError(f"{name} have shape {tuple(rows.shape)}: give rows of {width} values")
        return rows
