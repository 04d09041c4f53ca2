"""How much an image's finest texture looks like the work of a gradient attack.

An attack that fools softmax leaves features that look like a typical photo of the wrong class, so
the flow cannot find it there. But it leaves a pattern in the pixels that depends on the network
and hardly on the photo, and that no camera's noise has.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

# These are part of model format 1: a stored model scores differently if they change.
TILE = 4
FLAT = 0.2  # In squared grey levels. A flatter tile counts for less.
TAIL_START = 2.5  # In standard deviations of honest images.
SHARPNESS = 4.0

LOG_ODDS_PER_DEVIATION = 15.0
SHRINKAGE = 0.03
_VALUES = 3 * TILE * TILE
_SHAPES = _VALUES - 3  # A tile's mean colour is left out.
_AT_ONCE = 32
_FOR_WHITENING = 48


class Grain(nn.Module):
    """`z = mean over tiles t of sum_i w_i (f_i . t)^2 / (mean_i (f_i . t)^2 + FLAT) - offset`

    It is one more coordinate of the density, which the flow leaves as it is.
    """

    filters: Tensor
    weights: Tensor
    offset: Tensor
    tail_slope: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(_VALUES, _SHAPES))
        self.register_buffer("weights", torch.zeros(_SHAPES))
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("tail_slope", torch.zeros(()))

    def forward(self, pixels: Tensor) -> Tensor:
        """`(N, size, size, 3)` grey levels to `N` standard deviations above an honest image."""
        energies = (_tiles(pixels) @ self.filters).square()
        return (energies @ self.weights / (energies.mean(-1) + FLAT)).mean(-1) - self.offset

    def log_density(self, z: Tensor) -> Tensor:
        """Zero for an honest image, up to a constant."""
        return -self.tail_slope * softplus(SHARPNESS * (z - TAIL_START)) / SHARPNESS

    @staticmethod
    def fit(honest: Tensor, halves: Tensor, attacked: Tensor, pr_slope: float) -> "Grain":
        """Fisher's discriminant on each image's covariance of tiles.

        `halves` splits the honest images, with all copies of a photo on one side. Some of the
        first must have coloured noise.
        """
        filters = _half_whitening(honest[:_FOR_WHITENING])
        rows, target = _covariances(honest, filters), _covariances(attacked, filters).mean(0)
        # A discriminant flatters the images that it was fitted on.
        sides = [(rows[side], rows[~side]) for side in (halves, ~halves)]
        held = [(out - fit.mean(0)) @ _discriminant(fit, target) for fit, out in sides]
        form = _discriminant(rows, target) / torch.cat(held).std().clamp(min=1e-3)
        weights, rotation = torch.linalg.eigh(form.view(_SHAPES, _SHAPES))
        grain = Grain()
        grain.filters, grain.weights = filters @ rotation.float(), weights.float()
        grain.offset.fill_(rows.mean(0) @ form)
        grain.tail_slope.fill_(LOG_ODDS_PER_DEVIATION / pr_slope)
        return grain


def _tiles(pixels: Tensor) -> Tensor:
    """`(N, tiles, values)`, with a pixel's three colours side by side."""
    count = pixels.shape[1] // TILE
    whole = pixels[:, : count * TILE, : count * TILE]
    rows = whole.reshape(-1, count, TILE, count, 3 * TILE).transpose(2, 3)
    return rows.reshape(-1, count * count, _VALUES).float()


def _unit(rows: Tensor) -> Tensor:
    return rows / (rows.square().mean(-1, keepdim=True) + FLAT).sqrt()


def _half_whitening(pixels: Tensor) -> Tensor:
    """Turns down the shapes that photos are full of, so that an edge does not hide the grain."""
    tiles = _tiles(pixels).view(-1, TILE * TILE, 3)
    rows = _unit((tiles - tiles.mean(1, keepdim=True)).flatten(1))
    variances, shapes = torch.linalg.eigh((rows.T @ rows).double())
    variances = variances[3:].clamp(min=1e-6)
    filters: Tensor = shapes[:, 3:] * (variances / variances[0]) ** -0.25
    return filters.float()


def _covariances(pixels: Tensor, filters: Tensor) -> Tensor:
    units = (_unit(_tiles(some) @ filters) for some in pixels.split(_AT_ONCE))
    return torch.cat([(u.mT @ u / u.shape[1]).flatten(1) for u in units]).double()


def _discriminant(rows: Tensor, target: Tensor) -> Tensor:
    """Scaled so that `target` is at 1. It is solved among the rows, which are the fewer."""
    centred, gap = rows - rows.mean(0), target - rows.mean(0)
    gram = centred @ centred.T
    # A covariance holds each value twice.
    gram.diagonal().add_(2 * SHRINKAGE * gram.trace() / rows.shape[1] + 1e-12)
    direction: Tensor = gap - centred.T @ torch.linalg.solve(gram, centred @ gap)
    return direction / (direction @ gap).clamp(min=1e-30)
