"""Moves features into a space where the variation within a class is the same in every direction."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

SHRINKAGE = 1.0
# Keeps a feature that never varied in training from being magnified without bound.
_VARIANCE_FLOOR = 0.1


Chunks = Iterable[tuple[Tensor, Tensor]]
"""Rows and their labels, some at a time."""


def class_means(chunks: Chunks, classes: int) -> tuple[Tensor, Tensor]:
    """The mean row and the number of rows of each class. A class with no rows gets zeros."""
    sums, counts = torch.zeros(()), torch.zeros(classes, dtype=torch.long)
    for rows, labels in chunks:
        sums = sums + rows.new_zeros(classes, rows.shape[1]).index_add_(0, labels, rows)
        counts += torch.bincount(labels, minlength=classes)
    return sums / counts.clamp(min=1)[:, None], counts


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

    def fit(self, chunks: Callable[[], Chunks], classes: int) -> None:
        """Whiten by the within-class covariance, with its own diagonal added."""
        means, counts = class_means(((self._polar(x), labels) for x, labels in chunks()), classes)
        covariance = torch.zeros_like(self.matrix, dtype=torch.float64)
        for rows, labels in chunks():
            residuals = self._polar(rows) - means[labels]
            covariance += residuals.T @ residuals / counts.sum()
        variances = covariance.diagonal()
        variances += SHRINKAGE * (variances + _VARIANCE_FLOOR * variances.mean()) + 1e-12
        root = torch.linalg.cholesky(covariance).float()
        inverse = torch.linalg.solve_triangular(root, torch.eye(len(root)), upper=False)
        self.centre, self.matrix = means[counts > 0].mean(0), inverse.contiguous()
