"""The topics that both nodes use."""

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

VERDICTS = "classification"
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def under_verdicts(node: Node, name: str) -> str:
    """`classification/<name>`. Unless it is remapped itself, it follows `classification`."""
    own = f"{VERDICTS}/{name}"
    if node.resolve_topic_name(own) != node.resolve_topic_name(own, only_expand=True):
        return own
    return f"{node.resolve_topic_name(VERDICTS)}/{name}"
