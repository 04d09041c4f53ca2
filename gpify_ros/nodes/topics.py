"""The topics that both nodes use."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.subscription import Subscription

VERDICTS = "classification"
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def under_verdicts(node: Node, name: str) -> str:
    """`classification/<name>`. Unless it is remapped itself, it follows `classification`."""
    own = f"{VERDICTS}/{name}"
    if node.resolve_topic_name(own) != node.resolve_topic_name(own, only_expand=True):
        return own
    return f"{node.resolve_topic_name(VERDICTS)}/{name}"


def with_sequence(callback: Callable[[Any, int | None], None]) -> Callable[..., None]:
    """Also hands on the number that the publisher gave a message. Humble does not tell it."""
    if not hasattr(Subscription, "CallbackType"):
        return lambda message: callback(message, None)
    return lambda message, info: callback(message, info.get("publication_sequence_number"))
