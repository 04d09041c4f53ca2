"""Splits photos for cross-validation so that look-alikes are never on both sides."""

import warnings

import numpy as np
import torch
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor
from torch.nn.functional import normalize

from gpify_ros.confidence.evidence import FOLDS, MIN_PER_CLASS
from gpify_ros.confidence.examples import Examples

# Photos look alike within this share of the mean cosine distance between any two photos.
LOOK_ALIKE = 0.45
MIN_CLUSTERS, MAX_CLUSTERS = 3, 25
_SAMPLE = 500


def by_turns(labels: Tensor, count: int, seed: int) -> Tensor:
    """Marks all the photos, or else about `count`, with each class taking its turn."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    ranked, by_class = labels[order].sort(stable=True)
    turn = torch.arange(len(labels)) - torch.searchsorted(ranked, ranked)
    size = max(count, int((turn < MIN_PER_CLASS).sum()))
    chosen = order[by_class][turn.argsort(stable=True)[:size]]
    return torch.zeros(len(labels), dtype=torch.bool).index_fill(0, chosen, True)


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
