"""Makes the honest and the attacked images that a model's grain is fitted on."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gpify_ros.confidence.grain import Grain
from gpify_ros.confidence.scorer import MixtureScorer
from gpify_ros.data.dataset import Dataset
from gpify_ros.images.preprocessing import network_input, resize_square
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.bim import AttackState, Budget, bim
from gpify_ros.parallel import READERS, threaded_map

PHOTOS = 192
# An attack's pattern hardly depends on the photo, so a few are laid over many photos.
VICTIMS, STEPS, CARRIERS = 4, 4, 64


def fit_grain(
    backbone: Backbone, scorer: MixtureScorer, dataset: Dataset, seed: int
) -> Grain | None:
    """None for a network that gives an attacker no gradient."""
    order = np.random.default_rng(seed).permutation(len(dataset.paths))
    chosen = np.resize(order, PHOTOS).tolist()

    def copies(turn: int) -> np.ndarray:
        rgb = network_input(dataset.paths[chosen[turn]], backbone.preprocessing)
        random = np.random.default_rng([seed, turn])
        return np.stack([rgb, with_noise(rgb, random), through_a_camera(rgb, random)])

    honest = torch.from_numpy(np.stack(list(threaded_map(copies, range(PHOTOS), READERS))))
    labels = torch.tensor([dataset.labels[index] for index in chosen[:VICTIMS]])
    if not (patterns := _patterns(backbone, scorer, honest[:VICTIMS, 0], labels)):
        return None
    laid = torch.cat(patterns).repeat(CARRIERS, 1, 1, 1)[:CARRIERS]
    attacked = (honest[:CARRIERS, 0] + laid).clamp(0, 255)
    halves = torch.from_numpy(np.isin(chosen, order[::2])).repeat_interleave(honest.shape[1])
    return Grain.fit(honest.flatten(0, 1), halves, attacked, scorer.pr_slope.item())


def _patterns(
    backbone: Backbone, scorer: MixtureScorer, pixels: Tensor, labels: Tensor
) -> list[Tensor]:
    """What each of BIM's first steps has added."""

    def look(shown: Tensor, truth: Tensor) -> AttackState:
        logits, _ = scorer.logits_and_log_likelihood(backbone(shown))
        moved = (shown.detach() - pixels).abs().amax((1, 2, 3))
        steps = {str(step): moved >= step for step in range(1, STEPS + 1)}
        return AttackState(cross_entropy(logits, truth, reduction="none"), steps)

    snapshots = bim(look, pixels, labels, Budget(1, STEPS, STEPS))
    return [(images.short() - pixels[which]) for _, which, images in snapshots]


def with_noise(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Of 0.5 to 5 grey levels, more or less coarse and more or less coloured."""
    white = random.standard_normal(rgb.shape, np.float32)
    noise = cv2.GaussianBlur(white, (3, 3), random.uniform(0.01, 0.7))
    noise = noise + random.uniform(0, 2) * noise.mean(-1, keepdims=True)
    return _levels(rgb + noise * (0.5 * 10 ** random.random() / noise.std()))


def through_a_camera(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As a Bayer sensor of up to three times the side would see it, raw or as JPEG."""
    width, height = (2 * (len(rgb) / 2 * 3 ** random.random(2)).astype(int)).tolist()
    scene = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_CUBIC)
    mosaic = scene[..., 1].astype(np.float32)
    mosaic[::2, ::2], mosaic[1::2, 1::2] = scene[::2, ::2, 0], scene[1::2, 1::2, 2]
    mosaic += 8 ** random.random() * random.standard_normal(mosaic.shape, np.float32)
    frame = cv2.cvtColor(_levels(mosaic), cv2.COLOR_BayerBG2BGR)
    if random.random() < 0.25:
        packed = cv2.imencode(
            ".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, int(random.uniform(60, 98))]
        )
        frame = np.asarray(cv2.imdecode(packed[1], cv2.IMREAD_COLOR))
    return resize_square(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), len(rgb))


def _levels(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.round().clip(0, 255), np.uint8)
