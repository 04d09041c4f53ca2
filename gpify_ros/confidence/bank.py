"""Training features that a model keeps, so that other scores can be fitted beside its own."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gpify_ros.confidence.evidence import MIN_PER_CLASS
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
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
        ranked, by_class = labels[order].sort(stable=True)
        turn = torch.arange(len(labels)) - torch.searchsorted(ranked, ranked)
        size = max(PHOTOS, MIN_PER_CLASS * logits.shape[1])
        kept = order[by_class][turn.argsort(stable=True)[:size]].sort().values
        zero = torch.zeros(features.shape[1]) if head is None else origin(head)
        return Bank(features[kept], logits[kept], labels[kept], zero)

    @property
    def right(self) -> Tensor:
        return self.logits.argmax(-1) == self.labels
