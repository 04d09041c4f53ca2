"""Fits a scorer's whitening, head and flow on one set of photos."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gpify_ros.confidence.density import log_radius
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.scorer import GPify

BATCH = 128
LEARNING_RATE = 1e-4


class Fit:
    """A scorer in the making. Its couplings stay the identity until `train_flow`."""

    def __init__(self, examples: Examples, chosen: Tensor, seed: int) -> None:
        features, self._labels = examples.views(chosen)
        self._random = torch.Generator().manual_seed(seed)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.scorer = GPify(features.shape[1], examples.classes).requires_grad_(False)
        self.scorer.has_photos[self._labels] = True
        self.scorer.whitening.fit(features, self._labels)
        self._whitened = self.scorer.whitening(features)

    def log_radii(self, features: Tensor) -> Tensor:
        return log_radius(self.scorer.whitening(features))

    def fit_base(self, held_out_log_radii: Tensor) -> None:
        self.scorer.density.base.fit(self._whitened, self._labels, held_out_log_radii)

    def train_flow(self, stops: tuple[int, ...]) -> Iterator[None]:
        """Maximise the likelihood, and pause after each of these numbers of steps."""
        density = self.scorer.density
        optimiser = torch.optim.Adam(density.parameters(), LEARNING_RATE)
        for start, stop in zip((0, *stops), stops, strict=False):
            density.requires_grad_(True)
            for _ in range(stop - start):
                rows = torch.randint(len(self._whitened), (BATCH,), generator=self._random)
                optimiser.zero_grad()
                density(self._whitened[rows]).mean().neg().backward()
                optimiser.step()
            density.requires_grad_(False).zero_grad()
            yield
