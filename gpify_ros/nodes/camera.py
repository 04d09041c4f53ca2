"""A subscription that follows whatever QoS the camera has."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 3.0
_IMAGE_TYPES = {"sensor_msgs/msg/Image": Image, "sensor_msgs/msg/CompressedImage": CompressedImage}


def image_type(compressed: bool) -> Any:
    return CompressedImage if compressed else Image


class Camera:
    """Hands each frame on still serialised, so that a frame that is dropped costs little.

    Best effort would match every publisher, but it loses most large frames. So the subscription
    is reliable unless a publisher is not.
    """

    def __init__(self, node: Node, compressed: bool, on_frame: Callable[[bytes], None]) -> None:
        # Remapping `image` does not remap `image/compressed`, so the suffix comes afterwards.
        self.topic = node.resolve_topic_name("image") + ("/compressed" if compressed else "")
        self.message_type = image_type(compressed)
        self._name = self.topic if compressed else "image"  # A name must be remapped only once.
        self._node = node
        self._on_frame = on_frame
        self._warn_at: float | None = time.monotonic() + _PATIENCE_SECONDS
        self._subscribe(ReliabilityPolicy.RELIABLE)
        self._follow_publishers()
        # Simulated time may stand still.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = node.create_timer(_POLL_SECONDS, self._follow_publishers, clock=steady)

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._node.destroy_subscription(self._subscription)

    def _subscribe(self, reliability: Any) -> None:
        self._reliability = reliability
        qos = QoSProfile(depth=1, reliability=reliability)
        self._subscription = self._node.create_subscription(
            self.message_type, self._name, self._on_frame, qos, raw=True
        )

    def _follow_publishers(self) -> None:
        offered = {
            publisher.qos_profile.reliability
            for publisher in self._node.get_publishers_info_by_topic(self.topic)
            if _IMAGE_TYPES.get(publisher.topic_type) is self.message_type
        }
        if not offered:
            self._warn_of_silence()
            return
        self._warn_at = time.monotonic() + _PATIENCE_SECONDS
        reliable, best_effort = ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT
        wanted = reliable if offered == {reliable} else best_effort
        if wanted != self._reliability:
            self._node.destroy_subscription(self._subscription)
            self._subscribe(wanted)
            self._node.get_logger().info(f"Now matching the camera's QoS: {wanted.short_key}.")

    def _warn_of_silence(self) -> None:
        if self._warn_at is None or time.monotonic() < self._warn_at:
            return
        self._warn_at = None
        topics = [
            f"{topic} ({kind.rpartition('/')[2]})"
            for topic, kinds in self._node.get_topic_names_and_types()
            for kind in kinds
            if kind in _IMAGE_TYPES and topic != self.topic
        ]
        self._node.get_logger().warning(
            f"Nothing publishes {self.message_type.__name__} on {self.topic}: check image and "
            f"image_transport. Other image topics: {', '.join(topics) or 'none'}."
        )
