"""Publishes one status on /diagnostics each second, as REP 107 asks."""

from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from std_msgs.msg import Header

from gpify_ros.nodes.clocks import steady_timer
from gpify_ros.nodes.health import Complaint, Level


def publish_diagnostics(
    node: Node, report: Callable[[], tuple[list[Complaint], dict[str, object]]]
) -> None:
    publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish() -> None:
        complaints, values = report()
        complaints.sort(key=lambda complaint: -complaint[0])
        status = DiagnosticStatus(
            level=bytes([complaints[0][0] if complaints else Level.OK]),
            name=f"{node.get_fully_qualified_name()}: classifier",
            message=". ".join(text for _, text in complaints) or "OK",
            hardware_id=node.resolve_topic_name("image"),
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        header = Header(stamp=node.get_clock().now().to_msg())
        publisher.publish(DiagnosticArray(header=header, status=[status]))

    steady_timer(node, 1.0, publish)
