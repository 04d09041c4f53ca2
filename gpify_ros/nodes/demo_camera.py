"""The demo's camera: starts the real nodes, publishes frames, and collects what they say."""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from gpify_ros.decision import Result
from gpify_ros.demo import isolate, private_namespace
from gpify_ros.errors import InputError
from gpify_ros.gate.stamps import nanoseconds
from gpify_ros.msg import ClassificationConfidence, GateState
from gpify_ros.nodes.conversions import from_message, image_message

_START = "from gpify_ros import entry; entry.{}_node()"
_FRAME_SECONDS = 0.1
_RESEND_SECONDS = 1.0
_GIVE_UP_SECONDS = 180.0


def drive_nodes(
    model: Path, device: str, timeout: float, frames: Iterable[np.ndarray]
) -> Iterator[tuple[Result, bool]]:
    """Each frame's verdict, and whether the gate was then open. No frame is dropped."""
    isolate()
    namespace = private_namespace()
    # ROS reads a parameter as YAML, in which only quotes keep any path a string.
    quoted = "'" + str(model.absolute()).replace("'", "''") + "'"
    programs = {
        "classifier": ("-p", f"model:={quoted}", "-p", f"device:={device}"),
        "gate": ("-p", f"timeout:={timeout}"),
    }
    with ExitStack() as stack:
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        stack.callback(rclpy.try_shutdown)
        node = rclpy.create_node("camera", namespace=namespace)
        stack.callback(node.destroy_node)
        processes = []
        for program, settings in programs.items():
            arguments = ("--ros-args", "-r", f"__ns:={namespace}", *settings)
            command = [sys.executable, "-c", _START.format(program), *arguments]
            # In a source folder, Python would find the package without its generated messages.
            processes.append(stack.enter_context(subprocess.Popen(command, cwd="/")))
            stack.callback(processes[-1].terminate)
        yield from map(_Camera(node, processes).show, frames)


class _Camera:
    def __init__(self, node: Any, processes: list[subprocess.Popen[bytes]]) -> None:
        self._node, self._processes = node, processes
        self._verdicts: dict[int, Result] = {}
        self._open: dict[int, bool] = {}
        node.create_subscription(ClassificationConfidence, "classification", self._on_verdict, 10)
        node.create_subscription(GateState, "gate/state", self._on_state, 10)
        self._images = node.create_publisher(Image, "image", 1)

    def show(self, frame: np.ndarray) -> tuple[Result, bool]:
        """Publish it until both nodes have answered, which takes a while as they start."""
        image, sent = image_message(frame), set[int]()
        start = send_at = time.monotonic()
        while not (answered := sent & self._verdicts.keys() & self._open.keys()):
            ended = any(process.poll() is not None for process in self._processes)
            if ended or time.monotonic() > start + _GIVE_UP_SECONDS:
                raise InputError("the nodes gave no answer: their log above says why")
            if time.monotonic() >= send_at:
                image.header.stamp = self._node.get_clock().now().to_msg()
                sent.add(nanoseconds(image.header.stamp))
                self._images.publish(image)
                send_at += _RESEND_SECONDS
            rclpy.spin_once(self._node, timeout_sec=_FRAME_SECONDS)
        time.sleep(max(0, start + _FRAME_SECONDS - time.monotonic()))
        return self._verdicts[min(answered)], self._open[min(answered)]

    def _on_verdict(self, message: ClassificationConfidence) -> None:
        self._verdicts[nanoseconds(message.header.stamp)] = from_message(message)

    def _on_state(self, message: GateState) -> None:
        self._open.setdefault(nanoseconds(message.image_stamp), message.open)
