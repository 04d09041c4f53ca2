"""A ground robot's view, cut from photographs that scikit-image ships.

Brick, grass and gravel are from CC0 Textures. The cat is by Stefan van der Walt and the coffee
by Rachel Michetti, both CC0. The coins are from the Brooklyn Museum, with no known restrictions.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage import data

GROUND = ("brick", "grass", "gravel")
COVERED_LENS = "covered lens"
ROUTE = ("brick", "cat", "grass", "coffee", "gravel", COVERED_LENS, "brick", "coins", "grass")
FRAMES_PER_SCENE = 8
PHOTOS_PER_CLASS = 60
# Training sees only the columns to the left of this one, and the drive only the others.
BORDER = 330
_VIEW_WIDTH, _VIEW_HEIGHT = 160, 120
_FRAME_SIZE = (320, 240)


@dataclass(frozen=True)
class Step:
    scene: str
    frame: np.ndarray

    @property
    def known(self) -> bool:
        return self.scene in GROUND


def training_views() -> list[Step]:
    random = np.random.default_rng(0)
    grounds = {name: _photograph(name)[:, :BORDER] for name in GROUND}
    return [
        Step(name, _view(ground, *random.random(2)))
        for name, ground in grounds.items()
        for _ in range(PHOTOS_PER_CLASS)
    ]


def write_training_photos(folder: Path) -> None:
    for index, step in enumerate(training_views()):
        (folder / step.scene).mkdir(exist_ok=True)
        Image.fromarray(step.frame).save(folder / step.scene / f"{index % PHOTOS_PER_CLASS}.png")


def plan_drive() -> list[Step]:
    random = np.random.default_rng(1)
    steps = []
    for scene in ROUTE:
        across = random.random()
        for down in np.linspace(0, 1, FRAMES_PER_SCENE):
            if scene == COVERED_LENS:
                sensor_noise = random.normal(12, 3, (_VIEW_HEIGHT, _VIEW_WIDTH)).clip(0, 255)
                frame = _view(sensor_noise.astype(np.uint8), 0, 0)
            elif scene in GROUND:
                frame = _view(_photograph(scene)[:, BORDER:], across, down)
            else:
                frame = _view(cv2.resize(_photograph(scene), (220, 165)), 0.5, down)
            steps.append(Step(scene, frame))
    return steps


def _photograph(name: str) -> np.ndarray:
    """In grey, as the ground is, so that colour does not give the unknown things away."""
    return np.asarray(Image.fromarray(getattr(data, name)()).convert("L"))


def _view(grey: np.ndarray, across: float, down: float) -> np.ndarray:
    left = round(across * (grey.shape[1] - _VIEW_WIDTH))
    top = round(down * (grey.shape[0] - _VIEW_HEIGHT))
    seen = grey[top : top + _VIEW_HEIGHT, left : left + _VIEW_WIDTH]
    return cv2.cvtColor(cv2.resize(seen, _FRAME_SIZE), cv2.COLOR_GRAY2RGB)
