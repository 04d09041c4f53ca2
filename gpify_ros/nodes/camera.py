"""A subscription that follows whatever QoS the camera has."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from gpify_ros.gate.sources import Publishers
from gpify_ros.images.parsing import COMPRESSED, RAW
from gpify_ros.nodes.clocks import steady_timer
from gpify_ros.nodes.topics import with_sequence

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 3.0
# Frames are taken at once. The queue is there so that none of a burst goes unnoticed.
_QUEUE = 4
IMAGE_TYPES = {RAW: Image, COMPRESSED: CompressedImage}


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


class Camera:
    """Hands each frame on still serialised, and says whether several publishers are sending."""

    def __init__(self, node: Node, kind: str, on_frame: Callable[[bytes, bool], None]) -> None:
        compressed = kind == COMPRESSED
        # Remapping `image` does not remap `image/compressed`, so the suffix comes afterwards.
        self.topic = node.resolve_topic_name("image") + ("/compressed" if compressed else "")
        self._kind = kind
        self._name = self.topic if compressed else "image"  # A name must be remapped only once.
        self._node = node
        self._on_frame, self._publishers = on_frame, Publishers()
        self._warn_at: float | None = time.monotonic() + _PATIENCE_SECONDS
        self._subscribe(ReliabilityPolicy.RELIABLE)
        self._follow_publishers()
        self._timer = steady_timer(node, _POLL_SECONDS, self._follow_publishers)

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._node.destroy_subscription(self._subscription)

    def _subscribe(self, reliability: Any) -> None:
        self._reliability = reliability
        qos = QoSProfile(depth=_QUEUE, reliability=reliability)
        self._subscription = self._node.create_subscription(
            IMAGE_TYPES[self._kind], self._name, with_sequence(self._take), qos, raw=True
        )

    def _take(self, serialised: bytes, sequence: int | None) -> None:
        listed = self._node.count_publishers(self.topic)
        self._on_frame(serialised, self._publishers.rivals(time.monotonic_ns(), listed, sequence))

    def _follow_publishers(self) -> None:
        publishers = [
            publisher
            for publisher in self._node.get_publishers_info_by_topic(self.topic)
            if publisher.topic_type == self._kind
        ]
        if not publishers:
            self._warn_of_silence()
            return
        self._warn_at = time.monotonic() + _PATIENCE_SECONDS
        if (wanted := matching_reliability(publishers)) != self._reliability:
            self._node.destroy_subscription(self._subscription)
            self._subscribe(wanted)
            self._node.get_logger().info(f"Now matching the camera's QoS: {wanted.short_key}.")

    def _warn_of_silence(self) -> None:
        if self._warn_at is None or time.monotonic() < self._warn_at:
            return
        self._warn_at = None
        name = IMAGE_TYPES[self._kind].__name__
        self._node.get_logger().warning(
            f"Nothing publishes {name} on {self.topic}: check image and "
            f"image_transport. Image topics: {published_images(self._node)}."
        )
