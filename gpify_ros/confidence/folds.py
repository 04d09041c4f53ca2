"""Splits photos for cross-validation so that look-alikes are never on both sides."""

import warnings

import numpy as np
import torch
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor
from torch.nn.functional import normalize

from gpify_ros.confidence.evidence import FOLDS
from gpify_ros.confidence.examples import Examples

# Photos look alike within this share of the mean cosine distance between any two photos.
LOOK_ALIKE = 0.45
MIN_CLUSTERS, MAX_CLUSTERS = 3, 25
_SAMPLE = 500


def held_out_masks(examples: Examples, seed: int) -> list[Tensor]:
    """A mask over the photos for each fold. Each photo is in exactly one."""
    groups = _groups(examples, seed)
    splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed)
    photos = np.arange(len(groups))
    splits = splitter.split(photos, examples.labels.numpy(), groups)
    return [torch.from_numpy(np.isin(photos, held)) for _, held in splits if len(held)]


def _groups(examples: Examples, seed: int) -> np.ndarray:
    """The user's groups. A class that has none, or only one, is clustered by appearance."""
    labels = examples.labels.numpy()
    groups = np.zeros_like(labels) if examples.groups is None else examples.groups.numpy().copy()
    appearance = normalize(examples.features[:, 0]).numpy()
    reach = LOOK_ALIKE * max(0.0, 1 - float(np.square(appearance.mean(0)).sum()))
    for label in np.unique(labels):
        members = labels == label
        if len(np.unique(groups[members])) == 1:
            groups[members] = groups.max() + 1 + _clusters(appearance[members], reach, seed)
    return groups


def _clusters(appearance: np.ndarray, reach: float, seed: int) -> np.ndarray:
    """A class shot in a few bursts gets a few large clusters, and a varied class many small."""
    sample = np.random.default_rng(seed).permutation(appearance)[:_SAMPLE]
    linkage = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=reach
    )
    looks = linkage.fit(1 - sample @ sample.T).n_clusters_
    with warnings.catch_warnings():
        # Identical photos leave clusters empty, which is what they should do.
        warnings.simplefilter("ignore", ConvergenceWarning)
        means = KMeans(np.clip(looks, MIN_CLUSTERS, MAX_CLUSTERS), n_init=1, random_state=seed)
        return np.asarray(means.fit_predict(appearance))
