"""Picks each object once, and only on the strength of a frame that was taken after it arrived.

A light barrier publishes a `std_msgs/Header` on `object_arrived`, stamped by the camera's clock.
The label to sort by goes out on `pick`. An open gate alone is not enough: it may still rest on a
frame of the object before.
"""

from contextlib import suppress

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.time import Time
from std_msgs.msg import Header, String

from gpify_ros.msg import GateState

# After this long the object has gone by, and a later frame shows something else.
IN_VIEW_SECONDS = 2.0


class PickPlanner(Node):
    def __init__(self) -> None:
        super().__init__("pick_planner")
        self.arrival: Time | None = None
        self.picks = self.create_publisher(String, "pick", 10)
        self.create_subscription(Header, "object_arrived", self.on_arrival, 10)
        self.create_subscription(GateState, "gate/state", self.on_gate, 1)

    def on_arrival(self, header: Header) -> None:
        self.arrival = Time.from_msg(header.stamp)

    def on_gate(self, gate: GateState) -> None:
        if self.arrival is None or not gate.open:
            return
        seen_after = (Time.from_msg(gate.image_stamp) - self.arrival).nanoseconds / 1e9
        if 0 < seen_after <= IN_VIEW_SECONDS:
            self.picks.publish(String(data=gate.label))
            self.arrival = None


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(PickPlanner())
