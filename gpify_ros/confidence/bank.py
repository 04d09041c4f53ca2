"""Training features that a model keeps, so that other scores can be fitted beside its own."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gpify_ros.confidence.folds import by_turns
from gpify_ros.confidence.linear_head import origin

# As many as the paper fits its flow on.
PHOTOS = 4000


@dataclass(frozen=True)
class Bank:
    features: Tensor
    """The backbone's final feature of each photo."""
    logits: Tensor
    """From a head that was not fitted on the photo."""
    labels: Tensor
    origin: Tensor
    """Where a linear head's logits are nearest zero, `-pinv(W) b`. Zero for the cosine head."""

    @staticmethod
    def sampled(
        features: Tensor, logits: Tensor, labels: Tensor, seed: int, head: nn.Linear | None = None
    ) -> "Bank":
        """All the photos, or else `PHOTOS` of them, with each class taking its turn."""
        kept = by_turns(labels, PHOTOS, seed).nonzero()[:, 0]
        zero = torch.zeros(features.shape[1]) if head is None else origin(head)
        return Bank(features[kept], logits[kept], labels[kept], zero)

    @property
    def right(self) -> Tensor:
        return self.logits.argmax(-1) == self.labels
