"""Times `replay` beside the bare model, on a bag of six minutes and one of an hour.

python benchmarks/replay.py MODEL JPEG_PHOTOS [HZ]

Each photo stays in view for five frames, so the gate stops far more often than on a robot.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from gpify_ros import Model
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.parallel import threaded_map
from gpify_ros.replay.replay import replay_bags

KIND = "sensor_msgs/msg/CompressedImage"
FRAMES_A_PHOTO = 5


def shown(photos: list[Path], frames: int) -> list[Path]:
    order = np.random.default_rng(0).permutation(len(photos))
    return [photos[order[n // FRAMES_A_PHOTO % len(photos)]] for n in range(frames)]


def record(folder: Path, frames: list[Path], hz: float) -> None:
    store = get_typestore(Stores.ROS2_HUMBLE)
    with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        connection = writer.add_connection("/camera/compressed", KIND, typestore=store)
        for number, path in enumerate(frames):
            now = round((1000 + number / hz) * 1e9)
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(now, 10**9))
            header = store.types["std_msgs/msg/Header"](stamp, "lens")
            image = store.types[KIND](header, "jpeg", np.fromfile(path, np.uint8))
            writer.write(connection, now, store.serialize_cdr(image, KIND))


def bare_rate(folder: Path, frames: list[Path]) -> float:
    """From decoded frames in memory."""
    model, pictures = (
        Model.load(folder, bulk=True),
        {path: read_photo(path) for path in set(frames)},
    )
    start = time.perf_counter()
    deque(threaded_map(model, map(pictures.__getitem__, frames), model.runtime.workers), 0)
    return len(frames) / (time.perf_counter() - start)


def replayed(folder: Path, bag: Path) -> tuple[float, str]:
    """The rate from the first frame until the report is written, and a row of the table."""
    first: list[float] = []

    def report(stage: str, share: float) -> None:
        if not first:
            first.append(time.perf_counter())

    summary = replay_bags(folder, [bag], out := bag.with_suffix(".out"), report=report)
    rate = summary.frames / (time.perf_counter() - first[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    page = (out / "report.html").stat().st_size / 1e6
    return rate, f"{summary.frames} | {summary.stops} | {peak:.0f} | {page:.1f} | {rate:.1f}"


def main(folder: str, photos: str, hz: str = "3") -> None:
    found, spawn = find_photos(Path(photos)), multiprocessing.get_context("spawn")
    print("| Minutes | Frames | Stops | Peak, MB | Report, MB | Frames/s | Bare model | Ratio |")
    for minutes in (6, 60):
        frames = shown(found, round(60 * minutes * float(hz)))
        with tempfile.TemporaryDirectory() as scratch:
            record(bag := Path(scratch, "bag"), frames, float(hz))
            # Each in a new process, so that its peak memory is its own.
            with ProcessPoolExecutor(1, spawn) as pool:
                bare = pool.submit(bare_rate, Path(folder), frames[:1500]).result()
            with ProcessPoolExecutor(1, spawn) as pool:
                rate, row = pool.submit(replayed, Path(folder), bag).result()
        print(f"| {minutes} | {row} | {bare:.1f} | {rate / bare:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
