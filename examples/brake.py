"""Sends zero velocity unless the gate has just said that it is open. See twist_mux.yaml."""

import time
from contextlib import suppress

import rclpy
from geometry_msgs.msg import Twist, TwistStamped
from rclpy.clock import Clock, ClockType
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from std_msgs.msg import Bool, Header

# Three of the gate's heartbeats.
SILENCE_SECONDS = 0.3


class Brake(Node):
    def __init__(self) -> None:
        super().__init__("gpify_brake")
        self.stamped = self.declare_parameter("use_stamped", False).value
        self.open_until = 0.0
        kind = TwistStamped if self.stamped else Twist
        self.velocity = self.create_publisher(kind, "cmd_vel_brake", 1)
        self.create_subscription(Bool, "gate/locked", self.on_gate, 1)
        self.create_timer(0.05, self.brake, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.create_timer(5.0, self.check_wiring, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def check_wiring(self) -> None:
        if not self.count_subscribers(self.resolve_topic_name("cmd_vel_base")):
            self.get_logger().error(
                "Nothing listens to cmd_vel_base, so the gate cannot stop the robot: "
                "move the base there from cmd_vel."
            )

    def on_gate(self, locked: Bool) -> None:
        self.open_until = 0.0 if locked.data else time.monotonic() + SILENCE_SECONDS
        self.brake()

    def brake(self) -> None:
        if time.monotonic() >= self.open_until:
            header = Header(stamp=self.get_clock().now().to_msg())
            self.velocity.publish(TwistStamped(header=header) if self.stamped else Twist())


if __name__ == "__main__":
    rclpy.init()
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(Brake())
