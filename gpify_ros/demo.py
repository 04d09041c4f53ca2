"""The photos, the drive and the picture of `gpify demo`, and its isolation from any real robot.

The photos are cut from those that scikit-image ships. Brick, grass and gravel are from CC0
Textures. The cat is by Stefan van der Walt and the coffee by Rachel Michetti, both CC0. The coins
are from the Brooklyn Museum, with no known restrictions.
"""

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from skimage import data

from gpify_ros.decision import Result
from gpify_ros.gate.stamps import SECOND
from gpify_ros.gate.state_machine import Gate, Now
from gpify_ros.model.model import Model
from gpify_ros.reports import BLUE, GREEN, ORANGE
from gpify_ros.settings import GateSettings

GROUND = ("brick", "grass", "gravel")
COVERED_LENS = "covered lens"
ROUTE = ("brick", "cat", "grass", "coffee", "gravel", COVERED_LENS, "brick", "coins", "grass")
FRAMES_PER_SCENE = 8
PHOTOS_PER_CLASS = 60
# Training sees only the columns to the left of this one, and the drive only the others.
BORDER = 330
_VIEW_WIDTH, _VIEW_HEIGHT = 160, 120
_FRAME_SIZE = (320, 240)

# Any of these could lead discovery, or traffic, off this machine.
_WAYS_OUT = (
    "CYCLONEDDS_URI",
    "FASTDDS_BUILTIN_TRANSPORTS",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTDDS_ENVIRONMENT_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "RMW_IMPLEMENTATION",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "ROS_STATIC_PEERS",
)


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


def drive_in_process(
    folder: Path, device: str, frames: Iterable[np.ndarray]
) -> Iterator[tuple[Result, bool]]:
    gate = Gate(GateSettings())
    for number, result in enumerate(map(Model.load(folder, device), frames), 1):
        stamp = number * SECOND // 10
        yield result, gate.receive_result(result, stamp, Now(stamp, stamp)).open


def draw_drive(
    drive: Sequence[Step], results: Sequence[Result], gate: Sequence[bool], path: Path
) -> None:
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    strip, plot = figure.subplots(2, sharex=True, height_ratios=(1, 3.1))
    for start in range(0, len(drive), FRAMES_PER_SCENE):
        step = drive[start + FRAMES_PER_SCENE // 2]
        left, right = start + 0.5, start + FRAMES_PER_SCENE + 0.5
        strip.imshow(step.frame, extent=(left + 0.1, right - 0.1, 0, 1), aspect="auto")
        strip.text((left + right) / 2, 1.06, step.scene, ha="center")
        if not step.known:
            shade = plot.axvspan(left, right, color="0.92", linewidth=0)
    shade.set_label("never seen in training")
    strip.set_axis_off()

    frames = np.arange(1, len(results) + 1)
    confidence = np.array([result.confidence for result in results])
    accepted = np.array([result.accepted for result in results])
    plot.plot(frames, [r.softmax_probability for r in results], color=ORANGE, label="softmax")
    plot.plot(frames, confidence, color=BLUE, label="GPify")
    plot.plot(frames[accepted], confidence[accepted], "o", color=BLUE, ms=4, label="accepted")
    plot.bar(frames[list(gate)], 0.03, 1, 0.26, color=GREEN, label="gate open")
    plot.axhline(results[0].threshold, color="0.3", linestyle=":", label="threshold")
    plot.set(xlim=(0.5, len(drive) + 0.5), ylim=(0.26, 1.03), xlabel="frame", ylabel="confidence")
    plot.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=110)


def isolate() -> None:
    """Confine this process and its children to localhost, in a domain that the user is not in."""
    for name in _WAYS_OUT:
        os.environ.pop(name, None)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["SKIP_DEFAULT_XML_FILE"] = "1"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    domains = {str(number) for number in range(50, 100)} - {os.environ.get("ROS_DOMAIN_ID")}
    os.environ["ROS_DOMAIN_ID"] = secrets.choice(sorted(domains))


def private_namespace() -> str:
    return f"/gpify_private_{secrets.token_hex(4)}"
