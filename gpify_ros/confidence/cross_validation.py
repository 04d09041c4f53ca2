"""Scores each photo by a fit that never saw it: as a known thing, and as a pseudo-unknown."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
import torch
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor
from torch.nn.functional import normalize

from gpify_ros.confidence.density import (
    TAIL_WEIGHT,
    Density,
    Whitening,
    log_radius,
    towards_next_class,
)
from gpify_ros.confidence.evidence import FOLDS
from gpify_ros.confidence.examples import Examples, balanced_sample

# Photos look alike within this share of the mean cosine distance between any two photos.
LOOK_ALIKE = 0.45
MIN_CLUSTERS, MAX_CLUSTERS = 3, 25
_SAMPLE = 500

BATCH = 128
LEARNING_RATE = 1e-4
_POOL = 10_000

# More would hardly sharpen the estimates, and their logits would fill the memory.
MAX_SCORED = 20_000


def fold_numbers(examples: Examples, seed: int) -> Tensor:
    """The fold in which each photo is held out."""
    labels, groups = examples.labels.numpy(), look_alike_groups(examples, seed)
    splitter = StratifiedGroupKFold(
        min(FOLDS, len(np.unique(groups))), shuffle=True, random_state=seed
    )
    folds = torch.empty_like(examples.labels)
    for number, (_, held) in enumerate(splitter.split(labels, labels, groups)):
        folds[held] = number
    return folds


def unknown_fold_numbers(examples: Examples, seed: int) -> Tensor:
    """One cluster of the unknown photos for each fold, so that whole kinds of thing are new."""
    appearance = _appearance(examples.unknown, examples.parts)
    if len(appearance) < FOLDS:
        return torch.arange(len(appearance))
    return torch.tensor(_k_means(appearance, FOLDS, seed))


def _appearance(features: Tensor, widths: tuple[int, ...]) -> np.ndarray:
    """Unit vectors in which each part of the features has the same weight."""
    parts = features[:, 0].split(list(widths), dim=-1)
    return normalize(torch.cat([normalize(part) for part in parts], dim=-1)).numpy()


def look_alike_groups(examples: Examples, seed: int) -> np.ndarray:
    """The user's groups. A class that has none, or only one, is clustered by appearance."""
    labels = examples.labels.numpy()
    groups = np.zeros_like(labels) if examples.groups is None else examples.groups.numpy().copy()
    total = sum(_appearance(some, examples.parts).sum(0) for some in examples.features.split(4096))
    reach = LOOK_ALIKE * max(0.0, 1 - float(np.square(total / len(labels)).sum()))
    for label in np.unique(labels):
        members = labels == label
        if len(np.unique(groups[members])) == 1:
            appearance = _appearance(examples.features[members, :1], examples.parts)
            groups[members] = groups.max() + 1 + _clusters(appearance, reach, seed)
    return groups


def _clusters(appearance: np.ndarray, reach: float, seed: int) -> np.ndarray:
    """A class shot in a few bursts gets a few large clusters, and a varied class many small."""
    sample = np.random.default_rng(seed).permutation(appearance)[:_SAMPLE]
    linkage = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=reach
    )
    looks = linkage.fit(1 - sample @ sample.T).n_clusters_
    return _k_means(appearance, np.clip(looks, MIN_CLUSTERS, MAX_CLUSTERS), seed)


def _k_means(appearance: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    with warnings.catch_warnings():
        # Identical photos leave clusters empty, which is what they should do.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return np.asarray(KMeans(clusters, n_init=1, random_state=seed).fit_predict(appearance))


def pseudo_unknowns(rows: Tensor, labels: Tensor, seed: int) -> Tensor:
    """Move each row part of the way from its own class's mean to the next class's.

    The same seed moves a photo's features and its logits by the same share.
    """
    way = 0.1 + 0.8 * torch.rand(len(rows), 1, generator=torch.Generator().manual_seed(seed))
    return torch.addcmul(rows, way, towards_next_class(rows, labels)[labels])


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


@dataclass(frozen=True)
class DensitySettings:
    """The ablation changes these. A stored model always has the defaults."""

    shrinkage: float = 1.0
    """How much of its own diagonal is added to the within-class covariance."""
    tail_weight: float = TAIL_WEIGHT
    one_concentration: bool = False
    trains_against_unknowns: bool = True


class DensityFit:
    """Fits a whitening and a density. Its couplings stay the identity until `train_flow`.

    It never copies more than a few thousand rows of the features.
    """

    def __init__(
        self, examples: Examples, chosen: Tensor, settings: DensitySettings, seed: int
    ) -> None:
        self._features, self._photos = examples.features, chosen.nonzero()[:, 0]
        self._chunks, self._settings = partial(examples.views, chosen), settings
        self._random = torch.Generator().manual_seed(seed)
        self.has_photos = examples.labels[chosen].bincount(minlength=examples.classes) > 0
        self.whitening = Whitening(examples.parts)
        self.whitening.fit(self._chunks, examples.classes, settings.shrinkage)
        with seeded(seed):
            density = Density(len(self.whitening.centre), examples.classes, settings.tail_weight)
        self.density = density.requires_grad_(False)

    def log_radii(self, features: Tensor) -> Tensor:
        return log_radius(self.whitening(features))

    def fit_base(self, held_out_log_radii: Tensor) -> None:
        whitened = ((self.whitening(rows), labels) for rows, labels in self._chunks())
        self.density.base.fit(whitened, held_out_log_radii, self._settings.one_concentration)

    def train_flow(self, stops: tuple[int, ...], unknown: Tensor) -> Iterator[None]:
        """Maximise the likelihood, and pause after each of these numbers of steps.

        `unknown` is `(photos, views, dim)`, and may be empty. Their likelihood is pushed down, but
        only to where the least familiar tenth of them began.
        """
        density, views = self.density, self._features.shape[1]
        count = len(self._photos) * views
        pool = torch.linspace(0, count - 1, min(count, _POOL), dtype=torch.float64).round().long()
        known = self.whitening(self._features[self._photos[pool // views], pool % views])
        against = self.whitening(unknown.flatten(0, 1))
        floor = (
            density(against).quantile(0.1)
            if len(against) and self._settings.trains_against_unknowns
            else None
        )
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


@dataclass(frozen=True)
class HeldOut:
    """One row for each photo, scored by a fit that never saw it."""

    photos: Tensor
    """Their numbers. Those of the unknown photos follow those of the known ones."""
    logits: Tensor
    """The user's logits, or else the head's cosines."""
    log_likelihoods: Tensor
    """A column for each stop in the flow's training."""
    log_radii: Tensor

    @staticmethod
    def joined(parts: Sequence["HeldOut"]) -> "HeldOut":
        """The rows of all parts, in the order of their photos."""
        order = torch.cat([part.photos for part in parts]).argsort()
        columns = ([getattr(part, field.name) for part in parts] for field in fields(HeldOut))
        return HeldOut(*(torch.cat(column)[order] for column in columns))


@dataclass(frozen=True)
class _Rows:
    """The chosen rows of these features and, if there are any, the user's logits."""

    chosen: Tensor
    features: Tensor
    logits: Tensor | None


def cross_validate(
    examples: Examples,
    settings: DensitySettings,
    stops: tuple[int, ...],
    seed: int,
    report: Callable[[float], None],
) -> tuple[HeldOut, list[HeldOut]]:
    """The known photos, then sets of pseudo-unknowns, then any unknowns of the user's."""
    folds, unknown_folds = fold_numbers(examples, seed), unknown_fold_numbers(examples, seed)
    numbers = folds.unique().tolist()
    features, logits, unknown = examples.features[:, 0], examples.logits, examples.unknown
    unknown_logits = None if examples.head is None else examples.head(examples.final(unknown))
    moved, hiding = _between_two_classes(examples, seed), _classes_to_hide(examples, seed)

    sample, scored, hidden_sets = balanced_sample(examples.labels, MAX_SCORED, seed), [], []
    for turn, fold in enumerate(numbers):
        fitted, held = folds != fold, (folds == fold) & sample
        held_unknown = unknown_folds % len(numbers) == turn
        score = partial(
            _score,
            examples,
            against=unknown[~held_unknown],
            settings=settings,
            stops=stops,
            seed=seed,
        )
        sets = [_Rows(held, features, logits), _Rows(held_unknown, unknown[:, 0], unknown_logits)]
        scored.append(score(fitted, held, sets + [_Rows(held, *rows) for rows in moved]))
        if len(hidden := hiding[turn :: len(numbers)]):
            gone = torch.isin(examples.labels, hidden)
            lacking = None if logits is None else logits.index_fill(1, hidden, -torch.inf)
            hidden_sets += score(
                fitted & ~gone, held & ~gone, [_Rows(gone & sample, features, lacking)]
            )
        report((turn + 1) / len(numbers))
    known, real, *between = map(HeldOut.joined, zip(*scored, strict=True))
    real = replace(real, photos=real.photos + len(features))
    return known, hidden_sets + between + [real] * bool(len(unknown))


def _classes_to_hide(examples: Examples, seed: int) -> Tensor:
    """Hiding one of two classes would leave nothing to tell apart."""
    present: Tensor = examples.labels.unique()
    order = torch.randperm(len(present), generator=torch.Generator().manual_seed(seed))
    return present[order if len(present) > 2 else order[:0]]


def _between_two_classes(examples: Examples, seed: int) -> list[tuple[Tensor, Tensor | None]]:
    """Features and logits that stand in for unknowns, where no class can be hidden."""
    labels, logits = examples.labels, examples.logits
    if len(labels.unique()) > 2:
        return []
    moved_logits = None if logits is None else pseudo_unknowns(logits, labels, seed)
    return [(pseudo_unknowns(examples.features[:, 0], labels, seed), moved_logits)]


def _score(
    examples: Examples,
    fitted: Tensor,
    held: Tensor,
    sets: list[_Rows],
    against: Tensor,
    settings: DensitySettings,
    stops: tuple[int, ...],
    seed: int,
) -> list[HeldOut]:
    fit = DensityFit(examples, fitted, settings, seed)
    fit.fit_base(fit.log_radii(examples.features[held if held.any() else fitted, 0]))
    whitened = [fit.whitening(rows.features[rows.chosen]) for rows in sets]
    by_stop = [[fit.density(x) for x in whitened] for _ in fit.train_flow(stops, against)]
    return [
        HeldOut(
            rows.chosen.nonzero()[:, 0],
            fit.density.class_cosines(x, fit.has_photos)
            if rows.logits is None
            else rows.logits[rows.chosen],
            torch.stack([stop[index] for stop in by_stop], dim=1),
            log_radius(x),
        )
        for index, (x, rows) in enumerate(zip(whitened, sets, strict=True))
    ]
