"""Fits a scorer's whitening, head and flow on one set of photos."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from gpify_ros.confidence.density import log_radius
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.scorer import GPify

BATCH = 128
LEARNING_RATE = 1e-4
_POOL = 10_000


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a while, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Compute in float32 on the CPU, with gradients, whatever mode a caller has left torch in."""
    dtype, onednn = torch.get_default_dtype(), torch.backends.mkldnn.enabled
    torch.set_default_dtype(torch.float32)
    # oneDNN is what multiplies float32 in bfloat16 under a lowered matmul precision.
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.device("cpu"),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.backends.mkldnn.enabled = onednn


class Fit:
    """A scorer in the making. Its couplings stay the identity until `train_flow`.

    It never copies more than a few thousand rows of the features.
    """

    def __init__(self, examples: Examples, chosen: Tensor, seed: int) -> None:
        self._features, self._photos = examples.features, chosen.nonzero()[:, 0]
        self._chunks = partial(examples.views, chosen)
        self._random = torch.Generator().manual_seed(seed)
        with seeded(seed):
            self.scorer = GPify(examples.parts, examples.classes).requires_grad_(False)
        self.scorer.has_photos[examples.labels[chosen]] = True
        self.scorer.whitening.fit(self._chunks, examples.classes)

    def log_radii(self, features: Tensor) -> Tensor:
        return log_radius(self.scorer.whitening(features))

    def fit_base(self, held_out_log_radii: Tensor) -> None:
        whitened = ((self.scorer.whitening(rows), labels) for rows, labels in self._chunks())
        self.scorer.density.base.fit(whitened, held_out_log_radii)

    def train_flow(self, stops: tuple[int, ...], unknown: Tensor) -> Iterator[None]:
        """Maximise the likelihood, and pause after each of these numbers of steps.

        `unknown` is `(photos, views, dim)`, and may be empty. Their likelihood is pushed down, but
        only to where the least familiar tenth of them began.
        """
        density, views = self.scorer.density, self._features.shape[1]
        count = len(self._photos) * views
        pool = torch.linspace(0, count - 1, min(count, _POOL), dtype=torch.float64).round().long()
        known = self.scorer.whitening(self._features[self._photos[pool // views], pool % views])
        against = self.scorer.whitening(unknown.flatten(0, 1))
        floor = density(against).quantile(0.1) if len(against) else None
        optimiser = torch.optim.Adam(density.parameters(), LEARNING_RATE)
        for start, stop in zip((0, *stops), stops, strict=False):
            density.requires_grad_(True)
            for _ in range(stop - start):
                loss = -density(self._batch(known)).mean()
                if floor is not None:
                    loss = loss + density(self._batch(against)).clamp(min=floor).mean()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            density.requires_grad_(False).zero_grad()
            yield

    def _batch(self, rows: Tensor) -> Tensor:
        return rows[torch.randint(len(rows), (BATCH,), generator=self._random)]
