"""The density of the default recipe: whitening, then a flow onto a mixture of classes."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from gpify_ros.confidence.flow import Flow

# Keeps a feature that never varied in training from being magnified without bound.
_VARIANCE_FLOOR = 0.1


Chunks = Iterable[tuple[Tensor, Tensor]]
"""Rows and their labels, some at a time."""

# These are part of model format 1: a stored model scores differently if they change.
COUPLINGS = 2
HIDDEN = 32
CONCENTRATION = 50.0
TAIL_START = 1.5  # In standard deviations of the log-radius.
TAIL_WEIGHT = 6.0


def class_means(chunks: Chunks, classes: int) -> tuple[Tensor, Tensor]:
    """The mean row and the number of rows of each class. A class with no rows gets zeros."""
    sums, counts = torch.zeros(()), torch.zeros(classes, dtype=torch.long)
    for rows, labels in chunks:
        sums = sums + rows.new_zeros(classes, rows.shape[1]).index_add_(0, labels, rows)
        counts += torch.bincount(labels, minlength=classes)
    return sums / counts.clamp(min=1)[:, None], counts


def towards_next_class(rows: Tensor, labels: Tensor) -> Tensor:
    """For each class, the step from its mean to that of the next class that has rows."""
    present = labels.unique()
    steps, _ = class_means([(rows, labels)], int(present[-1]) + 1)
    steps[present] = steps[present].roll(1, dims=0) - steps[present]
    return steps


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

    def fit(self, chunks: Callable[[], Chunks], classes: int, shrinkage: float) -> None:
        """Whiten by the within-class covariance, with its own diagonal added."""
        means, counts = class_means(((self._polar(x), labels) for x, labels in chunks()), classes)
        covariance = torch.zeros_like(self.matrix, dtype=torch.float64)
        for rows, labels in chunks():
            residuals = self._polar(rows) - means[labels]
            covariance += residuals.T @ residuals / counts.sum()
        variances = covariance.diagonal()
        variances += shrinkage * (variances + _VARIANCE_FLOOR * variances.mean()) + 1e-12
        root = torch.linalg.cholesky(covariance).float()
        inverse = torch.linalg.solve_triangular(root, torch.eye(len(root)), upper=False)
        self.centre, self.matrix = means[counts > 0].mean(0), inverse.contiguous()


class ClassMixture(nn.Module):
    """The flow's base density, up to a constant.

    `log p(u) = logsumexp_c(concentration_c * cos(u, direction_c)) - TAIL_WEIGHT * tail(|u|)`

    The first term is a von Mises-Fisher mixture, which finds unknowns that resemble the known
    classes. A class's concentration is `CONCENTRATION` over its photos' mean cosine, so a typical
    photo of any class is as likely, and a class far from the rest does not shelter its look-alikes.

    The second term is near zero at the radius of familiar frames and grows beyond it, which finds
    a covered lens, noise and blur. It grows with the square of the log-radius, faster than volume
    does, so the density has a finite integral.
    """

    directions: Tensor
    concentrations: Tensor
    log_radius_mean: Tensor
    log_radius_std: Tensor

    def __init__(self, dim: int, classes: int, tail_weight: float = TAIL_WEIGHT) -> None:
        super().__init__()
        self.tail_weight = tail_weight
        self.register_buffer("directions", torch.zeros(classes, dim))
        self.register_buffer("concentrations", torch.zeros(classes))
        self.register_buffer("log_radius_mean", torch.zeros(()))
        self.register_buffer("log_radius_std", torch.ones(()))

    def forward(self, u: Tensor) -> Tensor:
        excess = (log_radius(u) - self.log_radius_mean) / self.log_radius_std - TAIL_START
        terms = self.concentrations * self.cosines(u)
        # Not every runtime's logsumexp guards against overflow, so the peak is taken out here.
        peak = terms.amax(-1)
        direction = peak + (terms - peak.unsqueeze(-1)).exp().sum(-1).log()
        return direction - self.tail_weight * softplus(excess).square()

    def cosines(self, u: Tensor) -> Tensor:
        return nn.functional.linear(normalize(u, dim=-1), self.directions)

    def fit(
        self, chunks: Chunks, held_out_log_radii: Tensor, one_concentration: bool = False
    ) -> None:
        """Whitening shrinks the rows that it was fitted on, so the radius comes from others."""
        means, _ = class_means(((normalize(u), y) for u, y in chunks), len(self.directions))
        self.directions = normalize(means)
        # The length of a mean of unit vectors is their mean cosine to it.
        self.concentrations = CONCENTRATION / means.norm(dim=-1).clamp(min=0.05)
        if one_concentration:
            self.concentrations.fill_(self.concentrations.median())
        self.log_radius_mean = held_out_log_radii.mean()
        self.log_radius_std = held_out_log_radii.std(correction=0).clamp(min=0.01)


def log_radius(u: Tensor) -> Tensor:
    return torch.log(u.norm(dim=-1).clamp(min=1e-12))


class Density(nn.Module):
    """`log p(x) = base(flow(x)) + log |det flow'(x)|`, up to a constant."""

    def __init__(self, dim: int, classes: int, tail_weight: float = TAIL_WEIGHT) -> None:
        super().__init__()
        # The base is flat in the radius, so couplings that may expand would gain likelihood by
        # pushing every frame out to where the tail starts.
        self.flow = Flow(dim, COUPLINGS, HIDDEN, preserve_volume=True)
        self.base = ClassMixture(dim, classes, tail_weight)

    def forward(self, x: Tensor) -> Tensor:
        u, log_determinant = self.flow(x)
        log_likelihood: Tensor = self.base(u) + log_determinant
        return log_likelihood

    def class_cosines(self, x: Tensor, has_photos: Tensor) -> Tensor:
        """The default head. A class with no photos gets less than any cosine."""
        return torch.where(has_photos, self.base.cosines(x), -2.0)
