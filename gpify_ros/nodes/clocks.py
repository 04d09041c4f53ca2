"""ROS time beside steady time."""

import time
from collections.abc import Callable
from typing import Any

from builtin_interfaces.msg import Time
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from gpify_ros.gate.machine import Now
from gpify_ros.times import stamp_fields


def now(node: Node) -> Now:
    return Now(node.get_clock().now().nanoseconds, time.monotonic_ns())


def steady_timer(node: Node, seconds: float, callback: Callable[[], None]) -> Any:
    """It keeps going while simulated time stands still."""
    return node.create_timer(seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def to_stamp(nanoseconds: int) -> Time:
    return Time(**stamp_fields(nanoseconds))
