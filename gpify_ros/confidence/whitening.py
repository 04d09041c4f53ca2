"""Moves features into a space where the variation within a class is the same in every direction."""

import torch
from torch import Tensor, nn

SHRINKAGE = 1.0
_ROWS_AT_ONCE = 4096
# Keeps a feature that never varied in training from being magnified without bound.
_VARIANCE_FLOOR = 0.1


def class_means(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The mean row of each class, and zeros for a class with no rows."""
    sums = x.new_zeros(classes, x.shape[1]).index_add_(0, labels, x)
    return sums / torch.bincount(labels, minlength=classes).clamp(min=1)[:, None]


class Whitening(nn.Module):
    """Maps features to one more value for each of their parts, with the origin amid the classes."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.widths = list(widths)
        self.register_buffer("centre", torch.zeros(sum(widths) + len(widths)))
        self.register_buffer("matrix", torch.eye(len(self.centre)))

    def extra_repr(self) -> str:
        return f"widths={self.widths}"

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(self._polar(features) - self.centre, self.matrix)

    def _polar(self, features: Tensor) -> Tensor:
        """Each part's direction and log-length: length is then one feature, not a factor in all."""
        parts = features.split(self.widths, dim=-1)
        lengths = [part.norm(dim=-1, keepdim=True).clamp(min=1e-12) for part in parts]
        directions = [part / length for part, length in zip(parts, lengths, strict=True)]
        return torch.cat([*directions, torch.cat(lengths, dim=-1).log()], dim=-1)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Whiten by the within-class covariance, with its own diagonal added."""
        x = self._polar(features)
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
