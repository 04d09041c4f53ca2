"""Times the start and the offline commands, each beside the work that it cannot avoid.

python benchmarks/commands.py TASK MODEL [BACKBONE]

It writes MODEL, from TASK/train.
"""

import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from gpify_ros import Model
from gpify_ros.confidence.scorer import Scorer
from gpify_ros.evaluation.speed import time_in_turns
from gpify_ros.images.photos import find_photos
from gpify_ros.images.preprocessing import ImageBatch, network_input
from gpify_ros.model.backbone import Weights
from gpify_ros.parallel import threaded_map
from gpify_ros.runtimes.runtime import Runtime, RuntimeOptions
from gpify_ros.runtimes.select import select_runtime
from gpify_ros.runtimes.validation import FrameProbes
from gpify_ros.settings import DEFAULT_BACKBONE
from gpify_ros.training.features import views_for

BARE_START = """
import sys, safetensors.torch, timm, torch
size = int(sys.argv[3]) or None
timm.create_model(sys.argv[1], num_classes=0, img_size=size).load_state_dict(
    safetensors.torch.load_file(sys.argv[2]))
"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def program(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def gpify(*arguments: object) -> float:
    return program("-m", "gpify_ros", *arguments)


def row(work: str, ours: float, against: str, theirs: float, unit: str = "s") -> None:
    print(f"| {work} | {ours:.1f} {unit} | {against} | {theirs:.1f} {unit} | {ours / theirs:.2f} |")


def start(folder: Path, model: Model, photo: Path) -> None:
    spec, weights = model.manifest.backbone, next(folder.glob("backbone-*"))
    bare = ("-c", BARE_START, spec.name, weights, model.manifest.preprocessing.size * spec.sized)
    pairs = [(gpify("predict", folder, photo), program(*bare)) for _ in range(3)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    row("Start to first result", ours, "Importing torch and timm, and loading the weights", theirs)


def like_the_models(model: Model, scorer: Scorer | None, bulk: bool) -> Runtime:
    """In the precision that the model runs in, with no float32 fallback."""
    options = RuntimeOptions(bulk=bulk, reduced="f32" not in model.runtime.name)
    weights = Weights.of(model.backbone)
    probes = FrameProbes.record(model.backbone)

    def warm_up(runtime: Runtime) -> None:
        probes.run(runtime, weights.size)

    return select_runtime(weights, scorer, model.device, options, warm_up).runtime


def on_frames(runtime: Runtime, model: Model) -> Callable[[np.ndarray], object]:
    return lambda rgb: runtime(ImageBatch([rgb], model.manifest.preprocessing.size))


def tail(model: Model) -> None:
    """The same runtime with and without all that follows the backbone, in turns."""
    runtimes = [
        on_frames(like_the_models(model, each, False), model) for each in (model.scorer, None)
    ]
    frame = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    whole, bare = (each.median_ms for each in time_in_turns(runtimes, [frame], 200))
    row("Head, flow and GPify", whole - bare, "A whole 720p frame", whole, "ms")


def batched_seconds(model: Model, photo: Path) -> float:
    """For one image, through the backbone alone, at its best throughput."""
    runtime = like_the_models(model, None, True)
    images, run = (
        [network_input(photo, model.manifest.preprocessing)] * 300,
        on_frames(runtime, model),
    )
    return seconds(lambda: deque(threaded_map(run, images, runtime.workers), 0)) / 300


def main(task: str, output: str, backbone: str = DEFAULT_BACKBONE) -> None:
    train, test, unknown = (Path(task, name) for name in ("train", "test", "unknown"))
    training = gpify("train", train, "-o", folder := Path(output), "--backbone", backbone)
    model, learned = Model.load(folder), len(find_photos(train))
    photos = find_photos(test) + find_photos(unknown)

    def command_row(name: str, taken: float, images: int) -> None:
        bare = images * batched_seconds(model, photos[0])
        row(f"`{name}`", taken, f"The backbone, on {images:,} images", bare)

    print("| Work | Time | Against | Time | Ratio |\n" + "|---" * 5 + "|")
    command_row("train", training, learned * views_for(learned))
    start(folder, model, photos[0])
    tail(model)
    command_row("predict", gpify("predict", folder, test, unknown), len(photos))
    with tempfile.TemporaryDirectory() as out:
        taken = gpify("evaluate", folder, test, "--unknown", unknown, "-o", out, "--quick")
    command_row("evaluate", taken, len(photos))


if __name__ == "__main__":
    main(*sys.argv[1:])
