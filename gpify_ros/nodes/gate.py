"""The node that tells a planner whether it may act. It never imports torch."""

from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from std_msgs.msg import Bool, Header

from gpify_ros.decision import DECLINE_CAUSES
from gpify_ros.gate.stamps import Publishers, nanoseconds
from gpify_ros.gate.state_machine import WAYS_OUT, Gate, Reason, State
from gpify_ros.msg import ClassificationConfidence, ClassNames, GateState
from gpify_ros.nodes.conversions import (
    LATCHED,
    VERDICTS,
    now,
    steady_timer,
    to_stamp,
    under_verdicts,
    with_sequence,
)
from gpify_ros.nodes.running import Parameters, run_node
from gpify_ros.settings import GateSettings

# The gate must see every declined frame, so it queues what the classifier's depth of 1 sends.
_QUEUE = 100


class GateNode(Node):
    def __init__(self, **node_options: Any) -> None:
        super().__init__("gpify_gate", **node_options)
        self._settings = Parameters(self, GateSettings, self._begin)
        self._locked = self.create_publisher(Bool, "gate/locked", 1)
        self._states = self.create_publisher(GateState, "gate/state", 1)
        self._verdicts_topic = self.resolve_topic_name(VERDICTS)
        self._heartbeat: Any = None
        self._classes: list[str] = []
        self._frame_id = ""
        self._two_cameras = False
        self._classifiers = Publishers()
        self._explained: set[str] = set()

    def start(self) -> None:
        self._begin(self._settings.current)
        receive = with_sequence(self._receive)
        self.create_subscription(ClassificationConfidence, VERDICTS, receive, _QUEUE)
        classes = under_verdicts(self, "classes")
        self.create_subscription(ClassNames, classes, self._learn_classes, LATCHED)

    def release(self) -> None:
        self._publish(self._gate.hold(Reason.STOPPED), now(self).ros)
        self._locked.wait_for_all_acked(Duration(seconds=0.5))

    def _begin(self, settings: GateSettings) -> None:
        """New settings start a new gate, which is locked."""
        self._gate = Gate(settings)
        if self._heartbeat is not None:
            self.destroy_timer(self._heartbeat)
        self._heartbeat = steady_timer(self, settings.heartbeat_period, self._beat)
        self.get_logger().info(f"Locked, with {settings}.")
        self._check_labels(settings)
        self._beat()

    def _beat(self) -> None:
        moment = now(self)
        self._publish(self._gate.tick(moment), moment.ros)

    def _receive(self, message: ClassificationConfidence, sequence: int | None) -> None:
        self._two_cameras |= self._frame_id not in ("", message.header.frame_id)
        self._frame_id, moment = message.header.frame_id, now(self)
        if sequence is not None:  # Two cameras of one make have the same frame_id.
            self._two_cameras |= self._classifiers.rivals(moment.steady, self._listed(), sequence)
        state = self._gate.receive_result(message, nanoseconds(message.header.stamp), moment)
        self._publish(state, moment.ros)

    def _listed(self) -> int:
        return int(self.count_publishers(self._verdicts_topic))

    def _in_conflict(self) -> bool:
        """A killed classifier stays listed for a while, so its successor alone is no conflict."""
        if self._two_cameras:
            self._two_cameras = self._listed() > 1
        return self._two_cameras or bool(self.count_publishers(self._states.topic_name) > 1)

    def _publish(self, state: State, time: int) -> None:
        if self._in_conflict():
            state = self._gate.hold(Reason.CONFLICT)
        self._locked.publish(Bool(data=not state.open))
        fields = state.verdict.fields() | {"image_stamp": to_stamp(state.verdict.image_stamp)}
        header = Header(stamp=to_stamp(time), frame_id=self._frame_id)
        self._states.publish(
            GateState(header=header, open=state.open, reason=int(state.reason), **fields)
        )
        if state.open:
            self._explained.clear()
        elif (status := state.declined_as) is not None and status in DECLINE_CAUSES:
            self._explain(f"{state.reason.name} as {status.name}: {DECLINE_CAUSES[status]}")
        elif state.reason in WAYS_OUT:
            self._explain(f"{state.reason.name}: {WAYS_OUT[state.reason]}")

    def _explain(self, cause: str) -> None:
        """Once for each cause, until the gate opens again."""
        if cause not in self._explained:
            self._explained.add(cause)
            self.get_logger().warning(f"Locked by {cause}.")

    def _learn_classes(self, message: ClassNames) -> None:
        self._classes = message.names
        self._check_labels(self._settings.current)

    def _check_labels(self, settings: GateSettings) -> None:
        strays = settings.labels_outside(self._classes)
        if self._classes and strays:
            self.get_logger().warning(
                f"allowed_labels has {strays}, but the model's classes are {self._classes[:20]}."
            )


def main() -> int:
    return run_node(GateNode, "gpify-gate --ros-args [-p NAME:=VALUE ...]", GateSettings)
