"""Compares a model's fast and plain runtimes on a task's `test/` and `unknown/` photos.

python benchmarks/agreement.py MODEL TASK
"""

import sys
from pathlib import Path

import numpy as np

from gpify_ros import Model
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.model.runtimes.second_look import SecondLook


def main(folder: Path, task: Path) -> None:
    known, unknown = find_photos(task / "test"), find_photos(task / "unknown")
    models = Model.load(folder), Model.load(folder, fast=False)
    fast, plain = ([model(read_photo(path)) for path in known + unknown] for model in models)
    same = [(a.label, a.status) == (b.label, b.status) for a, b in zip(fast, plain, strict=True)]
    print(f"{task.name}, {models[0].manifest.backbone.name}, {models[0].runtime.name}")
    print(
        f"  same label and status as the plain runtime: {np.mean(same[: len(known)]):.1%} of "
        f"test photos, {np.mean(same[len(known) :]):.1%} of unknown photos"
    )
    if isinstance(runtime := models[0].runtime, SecondLook):
        close = [runtime.close_call(runtime.quick(read_photo(path))) for path in known + unknown]
        print(f"  close calls, run again in float32: {np.mean(close):.1%}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
