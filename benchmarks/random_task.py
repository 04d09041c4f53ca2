"""Writes a small task, and a model with random weights for each backbone. It needs no network.

python benchmarks/random_task.py FOLDER BACKBONE...

Such a model takes as long over a frame as a real one, but for the share of close calls.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from gpify_ros.confidence.fitting import seeded
from gpify_ros.demo.ground import plan_drive, training_views
from gpify_ros.images.photos import find_photos
from gpify_ros.model.framing import network_input
from gpify_ros.model.networks import new_backbone
from gpify_ros.training.network import Source
from gpify_ros.training.train import train_model


def write_photos(folder: Path) -> None:
    steps = [("train", step) for step in training_views()[::4]]
    steps += [("test" if step.known else "unknown", step) for step in plan_drive()]
    for index, (part, step) in enumerate(steps):
        (home := folder / part / step.scene).mkdir(parents=True, exist_ok=True)
        Image.fromarray(step.frame).save(home / f"{index}.png")


def write_weights(name: str, photos: Path, path: Path) -> None:
    with seeded(0):
        backbone = new_backbone(name, pretrained=False)
    pixels = [network_input(photo, backbone.preprocessing) for photo in find_photos(photos)[::6]]
    # With untrained batch norms, the features would be too small or too large for float16.
    images = backbone.normalise(torch.from_numpy(np.stack(pixels)))
    torch.optim.swa_utils.update_bn([images], backbone.network)
    save_file(backbone.network.state_dict(), path)


def main(output: str, *backbones: str) -> None:
    write_photos(folder := Path(output))
    for name in backbones:
        write_weights(name, folder / "train", weights := folder / f"{name}.safetensors")
        train_model(folder / "train", folder / name, Source(name, weights))
        print(f"Wrote {folder / name}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
