"""Runs the backbone over the training photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gpify_ros.model.framing import network_input
from gpify_ros.model.probes import FrameProbes
from gpify_ros.model.runtimes.choice import choose_runtime
from gpify_ros.model.runtimes.runtime import Wishes
from gpify_ros.model.weights import Weights
from gpify_ros.progress import Report, tracked
from gpify_ros.threads import threaded_map
from gpify_ros.training.augment import augmented

MAX_VIEWS = 4
# Augmented copies make up for having few photos, so they are added only up to this many rows.
ENOUGH_ROWS = 20_000


def views_for(photos: int) -> int:
    return min(MAX_VIEWS, max(1, ENOUGH_ROWS // photos))


def extract_features(
    paths: Sequence[Path],
    weights: Weights,
    probes: FrameProbes,
    device: torch.device,
    report: Report,
    *,
    seed: int = 0,
    views: int | None = None,
    reduced: bool = True,
) -> Tensor:
    """`(photos, views, dim)`. View 0 is the photo itself, and the others are augmented copies."""
    runtime = choose_runtime(
        weights,
        None,
        device,
        Wishes(bulk=True, reduced=reduced),
        fault=lambda candidate: probes.feature_fault(probes.run(candidate)),
    )
    count = views or views_for(len(paths))
    features = np.empty((len(paths), count, probes.features.shape[1]), np.float32)

    def extract(index: int) -> None:
        rgb = network_input(paths[index], weights.preprocessing)
        random = np.random.default_rng([seed, index])
        for view in range(count):
            features[index, view] = runtime(augmented(rgb, random) if view else rgb)

    done = threaded_map(extract, range(len(paths)), runtime.workers)
    for _ in tracked(done, len(paths), "Looking at photos", report):
        pass
    return torch.from_numpy(features)
