"""Times the real node from image published to verdict received, and both nodes while idle.

scripts/offline python benchmarks/latency.py MODEL

Frames are 1280 x 720 rgb8, over shared memory. The model's own time is taken in this process,
in turns with the node's, after the same pause. So is that of a frame as large which the node
refuses unread, and which therefore costs only the transport.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from live_nodes import resident_mb, running_nodes
from rclpy.executors import SingleThreadedExecutor
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image

from gpify_ros import Model
from gpify_ros.demo import plan_drive
from gpify_ros.msg import ClassificationConfidence
from gpify_ros.nodes.conversions import image_message

FRAMES, PAUSE, IDLE_SECONDS = 200, 0.03, 15


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def round_trips(node: Any, model: Model) -> None:
    frame = cv2.resize(plan_drive()[0].frame, (1280, 720))
    # Serialised beforehand, as a driver in C++ would hardly need the time.
    image, heard = serialize_message(image_message(frame)), list[float]()
    camera, executor = node.create_publisher(Image, "image", 1), SingleThreadedExecutor()
    node.create_subscription(
        ClassificationConfidence, "classification", lambda _: heard.append(time.perf_counter()), 1
    )
    executor.add_node(node)
    deadline = time.monotonic() + 120
    while not heard and time.monotonic() < deadline:
        camera.publish(image)
        executor.spin_once(timeout_sec=1)

    def round_trip(message: bytes) -> float:
        executor.spin_once(timeout_sec=PAUSE)
        heard.clear()
        sent = time.perf_counter()
        camera.publish(message)
        executor.spin_once(timeout_sec=5)
        return heard[0] - sent

    def alone() -> float:
        time.sleep(PAUSE)
        started = time.perf_counter()
        model(frame)
        return time.perf_counter() - started

    refused = serialize_message(image_message(frame, "none"))
    times = [(round_trip(image), alone(), round_trip(refused)) for _ in range(FRAMES)]
    names = ("Published to received", "The model alone", "Transport alone")
    for name, (middle, slow) in zip(names, np.percentile(times, (50, 99), 0).T, strict=True):
        print(f"{name}: median {1000 * middle:.1f} ms, 99% {1000 * slow:.1f} ms")


def idle(processes: dict[str, subprocess.Popen[bytes]]) -> None:
    time.sleep(2)
    before = {name: cpu_seconds(process.pid) for name, process in processes.items()}
    time.sleep(IDLE_SECONDS)
    for name, process in processes.items():
        share = (cpu_seconds(process.pid) - before[name]) / IDLE_SECONDS
        print(f"Idle {name}: {share:.1%} of a core, {resident_mb(process.pid):.0f} MB")


def main(model: str) -> None:
    with running_nodes(model) as (node, processes):
        round_trips(node, Model.load(model))
        idle(dict(zip(("node", "gate"), processes, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
