"""The demo's camera: starts the real node, publishes frames to it, and collects its verdicts."""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import rclpy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from gpify_ros.errors import InputError
from gpify_ros.model.result import Result
from gpify_ros.msg import ClassificationConfidence
from gpify_ros.nodes.isolation import isolate, private_namespace
from gpify_ros.nodes.verdicts import from_message

_FRAME_SECONDS = 0.1
_RESEND_SECONDS = 1.0
_GIVE_UP_SECONDS = 180.0


def drive_node(model: Path, device: str, frames: Iterable[np.ndarray]) -> Iterator[Result]:
    """Each frame waits for its verdict, so that none is dropped on a slow computer."""
    isolate()
    namespace = private_namespace()
    # ROS reads a parameter as YAML, in which only quotes keep any path a string.
    quoted = "'" + str(model.absolute()).replace("'", "''") + "'"
    settings = ("-r", f"__ns:={namespace}", "-p", f"model:={quoted}", "-p", f"device:={device}")
    with ExitStack() as stack:
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(rclpy.try_shutdown)
        camera = rclpy.create_node("camera", namespace=namespace)
        stack.callback(camera.destroy_node)
        command = [sys.executable, "-m", "gpify_ros.nodes", "--ros-args", *settings]
        # In a source folder, -m would find the package there, without its generated messages.
        node = stack.enter_context(subprocess.Popen(command, cwd="/"))
        stack.callback(node.terminate)

        inbox: list[ClassificationConfidence] = []
        camera.create_subscription(ClassificationConfidence, "classification", inbox.append, 1)
        images = camera.create_publisher(Image, "image", 1)
        for frame in frames:
            height, width, _ = frame.shape
            image = Image(height=height, width=width, encoding="rgb8", step=3 * width)
            image.data.frombytes(frame.tobytes())
            image.header.stamp = camera.get_clock().now().to_msg()
            start = send_at = time.monotonic()
            while not inbox or inbox[-1].header.stamp != image.header.stamp:
                if node.poll() is not None or time.monotonic() > start + _GIVE_UP_SECONDS:
                    raise InputError("the node gave no verdict: its log above says why")
                if time.monotonic() >= send_at:
                    images.publish(image)
                    send_at += _RESEND_SECONDS
                rclpy.spin_once(camera, timeout_sec=_FRAME_SECONDS)
            yield from_message(inbox.pop())
            time.sleep(max(0, start + _FRAME_SECONDS - time.monotonic()))
