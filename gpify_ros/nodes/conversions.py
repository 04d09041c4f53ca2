"""Between ROS and the rest of the package: topics, clocks and messages."""

import time
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from sensor_msgs.msg import CompressedImage, Image, RegionOfInterest
from std_msgs.msg import Header

from gpify_ros.decision import Result, Roi, Status
from gpify_ros.gate.stamps import stamp_fields
from gpify_ros.gate.state_machine import Now
from gpify_ros.msg import ClassificationConfidence

IMAGE_TYPES = {f"sensor_msgs/msg/{kind.__name__}": kind for kind in (Image, CompressedImage)}
VERDICTS = "classification"
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def under_verdicts(node: Node, name: str) -> str:
    """`classification/<name>`. Unless it is remapped itself, it follows `classification`."""
    own = f"{VERDICTS}/{name}"
    if node.resolve_topic_name(own) != node.resolve_topic_name(own, only_expand=True):
        return own
    return f"{node.resolve_topic_name(VERDICTS)}/{name}"


def matching_reliability(publishers: Sequence[Any]) -> Any:
    """Best effort would match every publisher, but it loses most large frames."""
    offered = {publisher.qos_profile.reliability for publisher in publishers}
    reliable = offered == {ReliabilityPolicy.RELIABLE}
    return ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT


def published_images(node: Node) -> str:
    """The image topics that something publishes, in words."""
    topics = [
        f"{topic} ({kind.rpartition('/')[2]})"
        for topic, kinds in node.get_topic_names_and_types()
        for kind in kinds
        if kind in IMAGE_TYPES and node.count_publishers(topic)
        if not topic.endswith("classification/image")
    ]
    return ", ".join(topics) or "none"


def with_sequence(callback: Callable[[Any, int | None], None]) -> Callable[..., None]:
    """Also hands on the number that the publisher gave a message. Humble does not tell it."""
    if not hasattr(Subscription, "CallbackType"):
        return lambda message: callback(message, None)
    return lambda message, info: callback(message, info.get("publication_sequence_number"))


def now(node: Node) -> Now:
    return Now(node.get_clock().now().nanoseconds, time.monotonic_ns())


def steady_timer(node: Node, seconds: float, callback: Callable[[], None]) -> Any:
    """It keeps going while simulated time stands still."""
    return node.create_timer(seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def to_stamp(nanoseconds: int) -> Time:
    return Time(**stamp_fields(nanoseconds))


def image_message(pixels: np.ndarray, encoding: str = "rgb8") -> Image:
    height, width = pixels.shape[:2]
    image = Image(height=height, width=width, encoding=encoding, step=pixels[0].nbytes)
    image.data.frombytes(pixels.tobytes())
    return image


def to_message(result: Result, header: Header) -> ClassificationConfidence:
    converted = {"status": int(result.status), "roi": RegionOfInterest(**vars(result.roi))}
    return ClassificationConfidence(
        header=header, accepted=result.accepted, **(vars(result) | converted)
    )


def from_message(message: ClassificationConfidence) -> Result:
    values = {field.name: getattr(message, field.name) for field in fields(Result)}
    values["status"] = Status(message.status)
    values["class_confidences"] = tuple(message.class_confidences)
    values["roi"] = Roi(*(getattr(message.roi, field.name) for field in fields(Roi)))
    return Result(**values)
