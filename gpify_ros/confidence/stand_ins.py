"""Makes stand-in unknowns where no class can be hidden."""

import torch
from torch import Tensor

from gpify_ros.confidence.whitening import class_means


def towards_next_class(rows: Tensor, labels: Tensor) -> Tensor:
    """For each class, the step from its mean to that of the next class that has rows."""
    present = labels.unique()
    steps, _ = class_means([(rows, labels)], int(present[-1]) + 1)
    steps[present] = steps[present].roll(1, dims=0) - steps[present]
    return steps


def between_classes(rows: Tensor, labels: Tensor, seed: int) -> Tensor:
    """Move each row part of the way from its own class's mean to the next class's.

    The same seed moves a photo's features and its logits by the same share.
    """
    way = 0.1 + 0.8 * torch.rand(len(rows), 1, generator=torch.Generator().manual_seed(seed))
    return torch.addcmul(rows, way, towards_next_class(rows, labels)[labels])
