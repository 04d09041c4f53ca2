"""Writes a small task, and a model with random weights for each backbone. It needs no network.

python benchmarks/random_task.py FOLDER BACKBONE...

Such a model takes as long over a frame as a real one, but for the float32 fallback.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from gpify_ros.confidence.cross_validation import seeded
from gpify_ros.demo import plan_drive, training_views
from gpify_ros.images.preprocessing import resize_square
from gpify_ros.model.backbone import new_backbone
from gpify_ros.runtimes.validation import FrameProbes
from gpify_ros.training.train import NetworkSource, train_model


def write_photos(folder: Path) -> None:
    steps = [("train", step) for step in training_views()[::4]]
    steps += [("test" if step.known else "unknown", step) for step in plan_drive()]
    for index, (part, step) in enumerate(steps):
        (home := folder / part / step.scene).mkdir(parents=True, exist_ok=True)
        Image.fromarray(step.frame).save(home / f"{index}.png")


def write_weights(name: str, path: Path) -> None:
    """Scaled like a trained network's, or the check at load would turn float16 down."""
    with seeded(0):
        backbone = new_backbone(name, pretrained=False)
    for layer in backbone.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # Activations then stay near their linear part, and do not magnify rounding.
            layer.weight.mul_(0.25)
            layer.bias.fill_(1)
    frames, size = FrameProbes.record(backbone).frames.numpy(), backbone.preprocessing.size
    pixels = torch.from_numpy(np.stack([resize_square(frame, size) for frame in frames]))
    torch.optim.swa_utils.update_bn([backbone.normalise(pixels)], backbone.network)
    save_file(backbone.network.state_dict(), path)


def main(output: str, *backbones: str) -> None:
    write_photos(folder := Path(output))
    for name in backbones:
        write_weights(name, weights := folder / f"{name}.safetensors")
        train_model(folder / "train", folder / name, NetworkSource(name, weights))
        print(f"Wrote {folder / name}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
