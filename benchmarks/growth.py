"""Times `train` and takes its peak memory as photos and classes grow tenfold.

python benchmarks/growth.py [BACKBONE]

The photos are drawn, and the backbone runs at 32 px, so that what grows is not hidden behind it.
Its features are as wide as at full size.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

SIZES = ((10_000, 100), (100_000, 1000))


def draw(folder: Path, photos: int, classes: int) -> None:
    random = np.random.default_rng(0)
    for label in range(classes):
        (home := folder / str(label)).mkdir(parents=True)
        pattern = random.uniform(0, 255, (4, 4, 3))
        for index in range(photos // classes):
            picture = cv2.resize(random.normal(pattern, 25), (32, 32)).clip(0, 255)
            cv2.imwrite(str(home / f"{index}.jpg"), picture.astype(np.uint8))


def main(backbone: str = "efficientnet_b0") -> None:
    print("| Photos | Classes | Seconds | Peak, GB |\n|---|---|---|---|")
    for photos, classes in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            draw(folder := Path(scratch, "photos"), photos, classes)
            options = ["-o", f"{scratch}/model", "--backbone", backbone, "--size", "32"]
            start = time.perf_counter()
            command = [sys.executable, "-m", "gpify_ros", "train", str(folder), *options]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
            if status:
                sys.exit("train failed.")
            taken = time.perf_counter() - start
        print(
            f"| {photos:,} | {classes:,} | {taken:.0f} | {usage.ru_maxrss / 1e6:.1f} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
