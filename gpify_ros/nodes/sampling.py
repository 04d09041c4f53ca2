"""Listens to a camera topic for a while, for `gpify doctor`."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import rclpy
from rclpy.exceptions import NameValidationException
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CompressedImage

from gpify_ros.errors import BadImageError, InputError
from gpify_ros.gate.stamps import nanoseconds
from gpify_ros.gate.state_machine import Now
from gpify_ros.images.decode import decode_message
from gpify_ros.nodes.conversions import IMAGE_TYPES, matching_reliability, now, published_images

_DISCOVERY_SECONDS = 4.0
_SETTLING_SECONDS = 0.5


@dataclass
class Sample:
    topic: str
    seconds: float
    others: str = ""
    publishers: list[str] = field(default_factory=list)
    reliable: bool = False
    stamps: list[int] = field(default_factory=list)
    arrivals: list[Now] = field(default_factory=list)
    frame_bytes: int = 0
    encoding: str = ""
    bad_image: str = ""


def sample_topic(topic: str, seconds: float, use_sim_time: bool) -> Sample:
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    sim_time = [Parameter("use_sim_time", value=use_sim_time)]
    node = rclpy.create_node(f"gpify_doctor_{os.getpid()}", parameter_overrides=sim_time)
    try:
        return _listen(node, Sample(_resolved(node, topic), seconds))
    finally:
        node.destroy_node()
        rclpy.try_shutdown()


def _resolved(node: Node, topic: str) -> str:
    try:
        return str(node.resolve_topic_name(topic))
    except (NameValidationException, RuntimeError, ValueError) as error:
        raise InputError(f"--topic is {topic!r}: give a name such as /camera/image_raw") from error


def _listen(node: Node, sample: Sample) -> Sample:
    def cameras() -> list[Any]:
        publishers = node.get_publishers_info_by_topic(sample.topic)
        return [each for each in publishers if each.topic_type in IMAGE_TYPES]

    _spin(node, _DISCOVERY_SECONDS, until=cameras)
    _spin(node, _SETTLING_SECONDS)
    sample.others = published_images(node)
    if not (found := cameras()):
        return sample
    sample.publishers = [f"{p.node_namespace.rstrip('/')}/{p.node_name}" for p in found]
    qos = QoSProfile(depth=30, reliability=matching_reliability(found))
    sample.reliable = qos.reliability == ReliabilityPolicy.RELIABLE
    newest: list[Any] = []

    def note(image: Any) -> None:
        sample.arrivals.append(now(node))
        sample.stamps.append(nanoseconds(image.header.stamp))
        newest[:] = [image]

    node.create_subscription(IMAGE_TYPES[found[0].topic_type], sample.topic, note, qos)
    _spin(node, sample.seconds)
    if newest:
        _describe(newest[0], sample)
    return sample


def _describe(image: Any, sample: Sample) -> None:
    sample.frame_bytes = len(image.data)
    try:
        height, width, _ = decode_message(image, topic=sample.topic).shape
    except BadImageError as error:
        sample.bad_image = str(error)
        return
    if isinstance(image, CompressedImage):
        needs = "needs image_transport: compressed, and image without /compressed"
        sample.encoding = f"{image.format}, {width} x {height}. The node {needs}"
    else:
        sample.encoding = f"{image.encoding}, {width} x {height}"


def _spin(node: Node, seconds: float, until: Callable[[], object] = lambda: False) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end and not until():
        rclpy.spin_once(node, timeout_sec=0.05)
