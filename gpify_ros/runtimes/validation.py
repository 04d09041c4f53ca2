"""Known inputs and their results, which a runtime must reproduce before it is trusted.

A model folder holds no photo, so the probe frames are drawn shapes. Every model finds those
unfamiliar, and there its confidence is flat and would hide any error. So the error that a runtime
makes in their features is added to borderline features, where the confidence is steepest.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from gpify_ros.confidence.density import towards_next_class
from gpify_ros.confidence.scorer import Scorer
from gpify_ros.images.preprocessing import ImageBatch
from gpify_ros.runtimes.runtime import Outputs, Runtime, joined

FRAMES = 6
BORDERLINES = 16
MAX_FEATURE_DRIFT = 0.025
MAX_CONFIDENCE_DRIFT = 0.05
MAX_SCORER_ERROR = 0.005
# In standard deviations. A GPU's resize rounds once, and a CPU's twice.
MAX_GRAIN_DRIFT = 1.0


@dataclass(frozen=True)
class FrameProbes:
    """Enough to check a runtime of the backbone alone."""

    frames: Tensor
    features: Tensor

    @staticmethod
    def record(backbone: Any) -> "FrameProbes":
        random = np.random.default_rng(0)
        frames = np.stack([_dead_leaves(random) for _ in range(FRAMES)])
        pixels = ImageBatch(list(frames), backbone.preprocessing.size).pixels
        return FrameProbes(torch.from_numpy(frames), backbone(torch.from_numpy(pixels)))

    def run(self, runtime: Runtime, size: int) -> Outputs:
        """One at a time, as a camera's frames come."""
        return joined(runtime(ImageBatch([frame], size)) for frame in self.frames.numpy())

    def feature_fault(self, features: np.ndarray) -> str | None:
        drift = (torch.from_numpy(features) - self.features).norm() / self.features.norm()
        return _over("features", drift, MAX_FEATURE_DRIFT)


@dataclass(frozen=True)
class Probes(FrameProbes):
    borderlines: Tensor
    """Features whose confidence is about halfway between its floor and 1."""
    class_confidences: Tensor

    @staticmethod
    def around(frames: FrameProbes, scorer: Scorer, features: Tensor, labels: Tensor) -> "Probes":
        """Find borderlines by moving training features from their own class towards the next."""
        chosen = torch.linspace(0, len(labels) - 1, BORDERLINES).long()
        towards = towards_next_class(features, labels)[labels[chosen]]
        blends = features[chosen, None] + torch.linspace(0.1, 0.6, 64)[:, None] * towards[:, None]
        off_halfway = (scorer(blends).confidence - (1 + 1 / scorer.classes) / 2).abs()
        borderlines = blends[torch.arange(BORDERLINES), off_halfway.argmin(1)]
        confidences = scorer(borderlines).class_confidences
        return Probes(frames.frames, frames.features, borderlines, confidences)

    def fault(self, runtime: Runtime, scorer: Scorer, size: int) -> str | None:
        """How a runtime disagrees with the stored results, or None if it agrees."""
        outputs = self.run(runtime, size)
        features, grain = outputs["features"], torch.from_numpy(outputs["grain"])
        pixels = ImageBatch(list(self.frames.numpy()), size).pixels
        own_grain = scorer.grain_of(torch.from_numpy(pixels))
        grain_drift = ((grain - own_grain).abs() / (own_grain.abs() / 5).clamp(min=1)).max()
        error = torch.from_numpy(features) - self.features
        moved = scorer(self.borderlines + error[:, None]).class_confidences
        drift = (moved - self.class_confidences).abs().amax(-1).mean()
        exact = scorer(torch.from_numpy(features), grain)._asdict()
        del exact["class_id"]  # It may go either way on a tie.
        errors = [
            ((torch.from_numpy(outputs[name]) - values).abs() / values.abs().clamp(min=1)).max()
            for name, values in exact.items()
        ]
        scorer_error = torch.stack(errors).max()
        return (
            self.feature_fault(features)
            or _over("confidence", drift, MAX_CONFIDENCE_DRIFT)
            or _over("scores", scorer_error, MAX_SCORER_ERROR)
            or _over("grain", grain_drift, MAX_GRAIN_DRIFT)
        )


def _over(what: str, drift: Tensor, limit: float) -> str | None:
    if drift <= limit:  # False for NaN.
        return None
    return f"it moves the probes' {what} by {drift.item():.3f}, and the limit is {limit}"


def _dead_leaves(random: np.random.Generator, height: int = 240, width: int = 320) -> np.ndarray:
    """Overlapping discs of all sizes, which have the edges and spectrum of a natural image."""
    frame = np.zeros((height, width, 3), np.uint8)
    for radius in np.sort(3 / np.sqrt(random.uniform(2e-4, 1, 1500)))[::-1]:
        centre = (int(random.integers(width)), int(random.integers(height)))
        colour = np.clip(random.uniform(20, 235) + random.normal(0, 30, 3), 0, 255)
        cv2.circle(frame, centre, int(radius), colour.tolist(), cv2.FILLED, cv2.LINE_AA)
    return frame
