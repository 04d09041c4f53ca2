"""The density of whitened features: a flow onto a mixture with one direction for each class."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from gpify_ros.confidence.flow import Flow
from gpify_ros.confidence.whitening import Chunks, class_means

# These are part of model format 1: a stored model scores differently if they change.
COUPLINGS = 2
HIDDEN = 32
CONCENTRATION = 50.0
TAIL_START = 1.5  # In standard deviations of the log-radius.
TAIL_WEIGHT = 6.0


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

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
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
        return direction - TAIL_WEIGHT * softplus(excess).square()

    def cosines(self, u: Tensor) -> Tensor:
        return nn.functional.linear(normalize(u, dim=-1), self.directions)

    def fit(self, chunks: Chunks, held_out_log_radii: Tensor) -> None:
        """Whitening shrinks the rows that it was fitted on, so the radius comes from others."""
        means, _ = class_means(((normalize(u), y) for u, y in chunks), len(self.directions))
        self.directions = normalize(means)
        # The length of a mean of unit vectors is their mean cosine to it.
        self.concentrations = CONCENTRATION / means.norm(dim=-1).clamp(min=0.05)
        self.log_radius_mean = held_out_log_radii.mean()
        self.log_radius_std = held_out_log_radii.std(correction=0).clamp(min=0.01)


def log_radius(u: Tensor) -> Tensor:
    return torch.log(u.norm(dim=-1).clamp(min=1e-12))


class Density(nn.Module):
    """`log p(x) = base(flow(x)) + log |det flow'(x)|`, up to a constant."""

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        # The base is flat in the radius, so couplings that may expand would gain likelihood by
        # pushing every frame out to where the tail starts.
        self.flow = Flow(dim, COUPLINGS, HIDDEN, preserve_volume=True)
        self.base = ClassMixture(dim, classes)

    def forward(self, x: Tensor) -> Tensor:
        u, log_determinant = self.flow(x)
        log_likelihood: Tensor = self.base(u) + log_determinant
        return log_likelihood
