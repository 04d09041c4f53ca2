"""Takes from the training photos what a recipe needs: features, of augmented copies too."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from gpify_ros.confidence.scorer import Scorer
from gpify_ros.data.dataset import Dataset
from gpify_ros.images.photos import read_photo
from gpify_ros.images.preprocessing import (
    ImageBatch,
    Preprocessing,
    contrast,
    crop_frame,
    network_input,
    resize_square,
)
from gpify_ros.model.backbone import Weights
from gpify_ros.parallel import READERS, ProgressCallback, threaded_map, tracked
from gpify_ros.runtimes.runtime import Runtime, RuntimeOptions
from gpify_ros.runtimes.select import select_runtime
from gpify_ros.runtimes.validation import FrameProbes

MAX_VIEWS = 4
# Augmented copies make up for having few photos, so they are added only up to this many rows.
ENOUGH_ROWS = 20_000

BLANK = 4.0  # In grey levels.
PHOTOS = 20


def augmented(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Closer, a little turned, and in other light.

    Never mirrored or recoloured: left and right, or red and green, may be the classes.
    """
    size = np.array(rgb.shape[1::-1])
    aspect = np.exp(random.uniform(-0.15, 0.15))
    shown = np.minimum(np.sqrt(random.uniform(0.5, 1)) * np.array([aspect, 1 / aspect]), 1)
    centre = size * (0.5 + random.uniform(-0.5, 0.5, 2) * (1 - shown))
    linear = cv2.getRotationMatrix2D((0, 0), random.uniform(-12, 12), 1)[:, :2] * shown
    view = cv2.warpAffine(
        rgb,
        np.c_[linear, centre - linear @ (size / 2)],
        size.tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT_101,
    )
    contrast, brightness, grey = random.uniform(0.8, 1.2), random.uniform(0.75, 1.25), view.mean()
    levels = ((np.arange(256) - grey) * contrast + grey) * brightness
    return cv2.LUT(view, levels.clip(0, 255).astype(np.uint8))


def views_for(photos: int) -> int:
    return min(MAX_VIEWS, max(1, ENOUGH_ROWS // photos))


def extract_features(
    paths: Sequence[Path],
    weights: Weights,
    probes: FrameProbes,
    device: torch.device,
    report: ProgressCallback,
    *,
    seed: int = 0,
    views: int | None = None,
    reduced: bool = True,
) -> Tensor:
    """`(photos, views, dim)`. View 0 is the photo itself, and the others are augmented copies."""

    def validate(candidate: Runtime) -> str | None:
        return probes.feature_fault(probes.run(candidate, weights.size)["features"])

    options = RuntimeOptions(bulk=True, reduced=reduced)
    runtime = select_runtime(weights, None, device, options, validate).runtime
    count = views or views_for(len(paths))
    features = np.empty((len(paths), count, probes.features.shape[1]), np.float32)

    def extract(index: int) -> None:
        rgb = network_input(paths[index], weights.preprocessing)
        random = np.random.default_rng([seed, index])
        copies = [augmented(rgb, random) for _ in range(1, count)]
        features[index] = runtime(ImageBatch([rgb, *copies], weights.size))["features"]

    done = threaded_map(extract, range(len(paths)), runtime.workers)
    for _ in tracked(done, len(paths), "Looking at photos", report):
        pass
    return torch.from_numpy(features)


def least_contrasts(dataset: Dataset, preprocessing: Preprocessing) -> tuple[float, ...]:
    """For each class, the contrast under which a frame is too blank to show it.

    The flow nearly always finds a covered lens, but some networks give one the features of a
    class. A class that is itself nearly blank, such as an empty belt, gets a lower one.
    """
    members = defaultdict(list)
    for path, label in zip(dataset.paths, dataset.labels, strict=True):
        members[label].append(path)

    def least(paths: list[Path]) -> float:
        photos = (
            read_photo(p, preprocessing.min_decode_size)
            for p in paths[:: len(paths) // PHOTOS or 1]
        )
        found = [contrast(crop_frame(rgb, preprocessing)[0]) for rgb in photos]
        return min(BLANK, round(float(np.quantile(found, 0.25)) / 2, 2)) if found else BLANK

    by_class = [members[label] for label in range(len(dataset.classes))]
    return tuple(threaded_map(least, by_class, READERS))


def contrasts_and_grains(
    paths: Sequence[Path], preprocessing: Preprocessing, scorer: Scorer
) -> tuple[np.ndarray, Tensor]:
    """What the decision takes from each photo's pixels, besides its features."""

    def measure(path: Path) -> tuple[float, float]:
        crop, _ = crop_frame(read_photo(path, preprocessing.min_decode_size), preprocessing)
        pixels = torch.from_numpy(resize_square(crop, preprocessing.size))[None]
        return contrast(crop), scorer.grain_of(pixels).item()

    contrasts, grains = zip(*threaded_map(measure, paths, READERS), strict=True)
    return np.array(contrasts), torch.tensor(grains)
