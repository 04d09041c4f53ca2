"""Starts the real node and gate for a benchmark, on localhost and in a namespace of their own."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rclpy

from gpify_ros.demo import isolate, private_namespace


@contextmanager
def running_nodes(model: str) -> Iterator[tuple[Any, list[subprocess.Popen[bytes]]]]:
    """A node for the camera, which uses config/fastdds.xml, and the two processes."""
    isolate()
    namespace = private_namespace()
    arguments = ["--ros-args", "-r", f"__ns:={namespace}"]
    commands = (["gpify-node", *arguments, "-p", f"model:={model}"], ["gpify-gate", *arguments])
    processes = [subprocess.Popen(command) for command in commands]
    try:
        profile = Path(__file__).parents[1] / "config/fastdds.xml"
        os.environ["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(profile)
        rclpy.init(args=[])
        yield rclpy.create_node("camera", namespace=namespace), processes
    finally:
        for process in processes:
            process.terminate()
            process.wait()


def resident_mb(process: int) -> float:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6
