"""Times a model beside the node that most people would write for the same weights."""

import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from gpify_ros.images.decode import check_size
from gpify_ros.images.preprocessing import ImageBatch
from gpify_ros.model.model import Model

_TURN = 20
_SETTLING_FRAMES, _SETTLING_SECONDS = 5, 0.1
# A frame's way from a 10 Hz camera to the node, and the wait for the next one.
CAMERA_SECONDS = 0.2


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p99_ms: float


def plain_node(model: Model) -> Callable[[np.ndarray], list[float]]:
    """PIL and torchvision transforms, eager float32, then the class confidences."""
    settings = model.manifest.preprocessing
    cropping = [transforms.Resize((settings.size, settings.size))]
    if crop := settings.crop:
        scaled = [crop.scaled] * (2 if crop.squash else 1)
        mode = transforms.InterpolationMode(crop.filter)
        cropping = [transforms.Resize(scaled, mode), transforms.CenterCrop(settings.size)]
    levels = [transforms.ToTensor(), transforms.Normalize(settings.mean, settings.std)]
    transform = transforms.Compose(cropping + levels)
    backbone = deepcopy(model.backbone).to(model.device)
    scorer = deepcopy(model.scorer).to(model.device)

    @torch.inference_mode()
    def run(rgb: np.ndarray) -> list[float]:
        images = transform(Image.fromarray(settings.region.crop(rgb)))[None].to(model.device)
        pixels = (images * backbone.std + backbone.mean).round().permute(0, 2, 3, 1)
        scores = scorer(backbone.embed(images), grain=scorer.grain_of(pixels))
        return list(scores.class_confidences[0].tolist())

    return run


def time_frames(model: Model, width: int, height: int, frames: int) -> list[Timing]:
    """The model's timing and the plain node's."""
    check_size(width, height)
    pictures = np.random.default_rng(0).integers(0, 256, (5, height, width, 3), np.uint8)
    return time_in_turns([model, plain_node(model)], list(pictures), frames)


def time_in_turns(
    contenders: Sequence[Callable[[Any], object]], inputs: Sequence[Any], frames: int
) -> list[Timing]:
    """They take turns, so a busy spell hits all."""
    times: list[list[float]] = [[] for _ in contenders]
    for done in range(0, frames, _TURN):
        for run, taken in zip(contenders, times, strict=True):
            # The last one's threads spin for a while after its turn.
            time.sleep(_SETTLING_SECONDS)
            for index in range(-_SETTLING_FRAMES, min(_TURN, frames - done)):
                start = time.perf_counter()
                run(inputs[(done + index) % len(inputs)])
                if index >= 0:
                    taken.append(1000 * (time.perf_counter() - start))
    return [Timing(*np.percentile(taken, (50, 99)).tolist()) for taken in times]


def gate_timeout(model: Model, timing: Timing) -> float:
    """The shortest timeout, in steps of 0.05 s, that this computer should keep up with.

    A frame may wait for one inference, takes one itself, and must last through the next.
    """
    slowest = timing.p99_ms / 1000
    if fallback := model.float32_fallback:
        # Noise is never near the threshold, so the timing lacks the second run of such frames.
        frame, seconds = np.zeros((240, 320, 3), np.uint8), []
        for _ in range(_SETTLING_FRAMES):
            start = time.perf_counter()
            fallback(ImageBatch([frame], model.manifest.preprocessing.size))
            seconds.append(time.perf_counter() - start)
        slowest += float(np.median(seconds))
    return math.ceil(20 * (3 * slowest + CAMERA_SECONDS)) / 20
