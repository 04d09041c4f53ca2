"""Moves features into a space where the variation within a class is the same in every direction."""

import torch
from torch import Tensor, nn

SHRINKAGE = 0.5
_ROWS_AT_ONCE = 4096
# Keeps a feature that never varied in training from being magnified without bound.
_VARIANCE_FLOOR = 0.1


def class_means(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The mean row of each class, and zeros for a class with no rows."""
    sums = x.new_zeros(classes, x.shape[1]).index_add_(0, labels, x)
    return sums / torch.bincount(labels, minlength=classes).clamp(min=1)[:, None]


def _polar(features: Tensor) -> Tensor:
    """Direction and log-length: length then counts as one feature, not as a factor in all."""
    length = features.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    return torch.cat([features / length, length.log()], dim=-1)


class Whitening(nn.Module):
    """Maps `(..., dim)` features to `(..., dim + 1)`, with the origin amid the classes."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(dim + 1))
        self.register_buffer("matrix", torch.eye(dim + 1))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(_polar(features) - self.centre, self.matrix)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Whiten by the within-class covariance, with a share of its own diagonal added."""
        x = _polar(features)
        means = class_means(x, labels, int(labels.max()) + 1)
        covariance = torch.zeros_like(self.matrix, dtype=torch.float64)
        for rows, row_labels in zip(
            x.split(_ROWS_AT_ONCE), labels.split(_ROWS_AT_ONCE), strict=True
        ):
            residuals = rows - means[row_labels]
            covariance += residuals.T @ residuals / len(x)
        variances = covariance.diagonal()
        variances += SHRINKAGE * (variances + _VARIANCE_FLOOR * variances.mean()) + 1e-12
        root = torch.linalg.cholesky(covariance).float()
        inverse = torch.linalg.solve_triangular(root, torch.eye(len(root)), upper=False)
        self.centre, self.matrix = means[labels.unique()].mean(0), inverse.contiguous()
