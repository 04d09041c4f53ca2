"""Makes stand-in unknowns where no class can be hidden."""

import torch
from torch import Tensor

from gpify_ros.confidence.whitening import class_means


def between_classes(rows: Tensor, labels: Tensor, seed: int) -> Tensor:
    """Move each row part of the way from its own class's mean to the next class's.

    The same seed moves a photo's features and its logits by the same share.
    """
    present, ranks = labels.unique(return_inverse=True)
    means = class_means(rows, ranks, len(present))
    way = 0.1 + 0.8 * torch.rand(len(rows), 1, generator=torch.Generator().manual_seed(seed))
    return torch.addcmul(rows, way, (means.roll(1, dims=0) - means)[ranks])
