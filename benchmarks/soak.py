"""Floods the real node with mixed frames, and watches its memory and the age of its results.

scripts/offline python benchmarks/soak.py MODEL [VERDICTS] [CAMERA_HZ]

The camera uses config/fastdds.xml, and must be faster than the model. The times for inference and
transport come from the node's own diagnostics. It gives up after twenty minutes.
"""

import subprocess
import sys
import time
from collections import defaultdict
from itertools import cycle, product
from typing import Any

import cv2
import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from live_nodes import resident_mb, running_nodes
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import Image

from gpify_ros.demo import plan_drive
from gpify_ros.gate.stamps import nanoseconds
from gpify_ros.msg import ClassificationConfidence
from gpify_ros.nodes.conversions import image_message, now

SIZES = ((320, 240), (642, 480), (800, 600), (1280, 720))
ENCODINGS = {"rgb8": 3, "bgra8": 4, "mono16": 2, "bayer_rggb8": 1, "yuv422_yuy2": 2}
PARTS = 10
LIMIT_SECONDS = 1200


def mixed_frames() -> list[Image]:
    frames = []
    for step, (size, encoding) in zip(plan_drive()[::3], product(SIZES, ENCODINGS), strict=False):
        grey = cv2.resize(step.frame[..., 0], size)
        frames.append(image_message(np.dstack([grey] * ENCODINGS[encoding]), encoding))
    frames.append(image_message(np.zeros((240, 320), np.uint16), "16UC1"))
    return [frames[index] for index in np.random.default_rng(0).permutation(len(frames))]


def flood(node: Any, processes: list[subprocess.Popen[bytes]], verdicts: int, hz: float) -> None:
    ages: list[float] = []
    figures: dict[str, list[float]] = defaultdict(list)
    camera, frames = node.create_publisher(Image, "image", 1), cycle(mixed_frames())

    def publish() -> None:
        image = next(frames)
        image.header.stamp = node.get_clock().now().to_msg()
        camera.publish(image)

    def on_verdict(verdict: ClassificationConfidence) -> None:
        ages.append((now(node).ros - nanoseconds(verdict.header.stamp)) / 1e6)

    def on_diagnostics(message: DiagnosticArray) -> None:
        for pair in message.status[0].values:
            if pair.key.endswith(("(ms)", "(Hz)")):
                figures[pair.key].append(float(pair.value))

    node.create_timer(1 / hz, publish)
    node.create_subscription(ClassificationConfidence, "classification", on_verdict, 100)
    node.create_subscription(DiagnosticArray, "/diagnostics", on_diagnostics, 10)
    executor, deadline = SingleThreadedExecutor(), time.monotonic() + LIMIT_SECONDS
    executor.add_node(node)
    print("| Verdicts | Node, MB | Gate, MB | In, Hz | Out, Hz | Inference, ms | Transport, ms "
          "| Median age, ms | 99% age, ms | Slowest inference, ms |")  # fmt: skip
    for part in range(1, PARTS + 1):
        while len(ages) < verdicts // PARTS:
            if time.monotonic() > deadline or any(each.poll() is not None for each in processes):
                sys.exit("A node ended, or the time ran out.")
            executor.spin_once(timeout_sec=1)
        keys = ("rate in (Hz)", "rate out (Hz)", "latency (ms)", "clock offset (ms)")
        cells = [resident_mb(each.pid) for each in processes]
        cells += [np.median(figures[key]) for key in keys]
        cells += [*np.percentile(ages, (50, 99)), max(figures["worst latency (ms)"])]
        print(
            f"| {part * len(ages)} |", " | ".join(f"{cell:.1f}" for cell in cells), "|", flush=True
        )
        ages.clear()
        figures.clear()


def main(model: str, verdicts: str = "20000", hz: str = "120") -> None:
    with running_nodes(model) as (node, processes):
        flood(node, processes, int(verdicts), float(hz))


if __name__ == "__main__":
    main(*sys.argv[1:])
