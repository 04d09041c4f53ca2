"""Runs the backbone over the training photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.images.photos import read_photo
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.probes import FrameProbes
from gpify_ros.model.runtimes.choice import choose_runtime
from gpify_ros.progress import Report, tracked
from gpify_ros.threads import threaded_map
from gpify_ros.training.augment import augmented

MAX_VIEWS = 4
# Augmented copies make up for having few photos, so they are added only up to this many rows.
ENOUGH_ROWS = 20_000


def extract_features(
    paths: Sequence[Path],
    backbone: Backbone,
    probes: FrameProbes,
    device: torch.device,
    seed: int,
    report: Report,
    *,
    plain: bool = False,
) -> Tensor:
    """`(photos, views, dim)`. View 0 is the photo itself, and the others are augmented copies.

    With `plain`, as in the paper's recipe, there are no copies and no reduced precision.
    """
    runtime = choose_runtime(
        backbone,
        nn.Flatten(),
        device,
        fault=lambda candidate: probes.feature_fault(probes.run(candidate)),
        reduced=not plain,
        bulk=True,
    )
    views = 1 if plain else min(MAX_VIEWS, max(1, ENOUGH_ROWS // len(paths)))
    features = np.empty((len(paths), views, probes.features.shape[1]), np.float32)

    def extract(index: int) -> None:
        shown = backbone.preprocessing.region.crop(read_photo(paths[index]))
        rgb = backbone.resize(torch.from_numpy(shown))[0].contiguous().numpy()
        random = np.random.default_rng([seed, index])
        for view in range(views):
            features[index, view] = runtime(augmented(rgb, random) if view else rgb)

    done = threaded_map(extract, range(len(paths)), runtime.workers)
    for _ in tracked(done, len(paths), "Looking at photos", report):
        pass
    return torch.from_numpy(features)
