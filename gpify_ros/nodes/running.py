"""Runs a node as a program: its arguments, its parameters and its signals."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic

import rclpy
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args

from gpify_ros.errors import InputError
from gpify_ros.settings import NAMES, Chosen, Settings, argument_entries, checked, written_values

# `ros2 launch` sends SIGTERM five seconds after Ctrl-C.
_PATIENCE_SECONDS = 3.0
BUSY = "gpify-"
"""Starts the name of a thread that may be inside torch or OpenVINO."""
_STOPS = (signal.SIGINT, signal.SIGTERM)


class Parameters(Generic[Chosen]):
    def __init__(self, node: Node, kind: type[Chosen], on_change: Callable[[Chosen], None]) -> None:
        """`on_change` applies new settings, or refuses them with an `InputError`."""
        self._kind, self._on_change = kind, on_change
        # rclpy has no public list of what it was given, and drops what is not declared.
        given = {name: each.value for name, each in node._parameter_overrides.items()}
        entries, name = argument_entries(sys.argv), node.get_fully_qualified_name()
        for setting, value in written_values(entries, kind, name).items():
            # Of several values, ROS may take any. Distributions also differ in their wildcards.
            rivals = sum(each.name == setting and each.reaches(name) for each in entries)
            if rivals > 1 or setting not in given:
                given[setting] = value
        self.current = checked(kind, given)
        if strays := [name for name in given if name not in NAMES and not node.has_parameter(name)]:
            node.get_logger().warning(f"These are left to other nodes: {', '.join(strays)}.")
        for name, value in self.current.model_dump(mode="json").items():
            # Dynamic typing lets `timeout: 1` stand for 1.0. The settings check the type.
            text = kind.model_fields[name].description
            descriptor = ParameterDescriptor(description=text, dynamic_typing=True)
            node.declare_parameter(name, value, descriptor, ignore_override=True)
        node.add_on_set_parameters_callback(self._change)

    def _change(self, changes: list[Parameter]) -> Any:
        values = self.current.model_dump() | {each.name: each.value for each in changes}
        try:
            if (settings := checked(self._kind, values)) != self.current:
                self._on_change(settings)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.current = settings
        return SetParametersResult(successful=True)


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
