"""Runs a node until it is told to stop."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args

from gpify_ros.errors import InputError
from gpify_ros.settings import Settings

# `ros2 launch` sends SIGTERM five seconds after Ctrl-C.
_PATIENCE_SECONDS = 3.0
BUSY = "gpify-"
"""Starts the name of a thread that may be inside torch or OpenVINO."""
_STOPS = (signal.SIGINT, signal.SIGTERM)


def run_node(make: Callable[[], Any], usage: str, settings: type[Settings]) -> int:
    """The node has `start` and `release`, and works in a thread of its own.

    So a signal is heard at once, even while a model loads or an inference hangs.
    """
    if {"-h", "--help"} & set(sys.argv):
        print(usage)
        print(*(f"  {n}: {f.description}" for n, f in settings.model_fields.items()), sep="\n")
        return 0
    _check_arguments(sys.argv[1:], usage)
    endings: SimpleQueue[Exception | None] = SimpleQueue()
    for stop in _STOPS:
        signal.signal(stop, lambda *_: endings.put(None))
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(f"cannot read the ROS arguments or the settings file: {error}") from error
    executor, stopping = SingleThreadedExecutor(), threading.Event()

    def live() -> None:
        try:
            _spin(make(), executor, stopping)
        except Exception as error:
            endings.put(error)

    thread = threading.Thread(target=live, name=f"{BUSY}executor", daemon=True)
    thread.start()
    failure = _first(endings)
    # Under `ros2 launch`, Ctrl-C comes twice, and Python drops its handlers as it exits.
    for stop in _STOPS:
        signal.signal(stop, signal.SIG_IGN)
    stopping.set()
    executor.wake()
    thread.join(_PATIENCE_SECONDS)
    if any(each.name.startswith(BUSY) for each in threading.enumerate()):
        # Python cannot shut down around such a thread.
        if failure:
            print(failure, file=sys.stderr)
        os._exit(1 if failure else 0)
    rclpy.try_shutdown()
    if failure:
        raise failure
    return 0


def _check_arguments(arguments: list[str], usage: str) -> None:
    """ROS passes over what is not meant for a node, and a lost restriction would open the gate."""
    with suppress(RuntimeError):  # rclpy.init names what is wrong with ROS's own arguments.
        if strays := remove_ros_args(arguments):
            raise InputError(f"{strays[0]} is not an argument: write {usage}")


def _spin(node: Any, executor: Any, stopping: threading.Event) -> None:
    try:
        node.start()
        executor.add_node(node)
        while not stopping.is_set():
            executor.spin_once()
    finally:
        node.release()
        node.destroy_node()


def _first(endings: SimpleQueue[Exception | None]) -> Exception | None:
    # A signal that lands on another thread is handled only when this one wakes.
    while True:
        with suppress(Empty):
            return endings.get(timeout=0.5)
