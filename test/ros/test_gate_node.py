import signal
import sys
import time
from pathlib import Path

import pytest
import yaml
from geometry_msgs.msg import Twist
from programs import GATE
from rcl_interfaces.srv import ListParameters
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from std_msgs.msg import Bool, Header, String

from gpify_ros.msg import ClassificationConfidence, ClassNames, GateState
from gpify_ros.nodes.conversions import LATCHED, to_stamp

EXAMPLES = Path(__file__).parents[2] / "examples"


def stream_verdicts(rig, **fields):
    """Accepted grass at 20 Hz. A test may change the message that this returns."""
    verdict = ClassificationConfidence(status=1, accepted=True, class_id=1, label="grass", **fields)
    publisher = rig.node.create_publisher(ClassificationConfidence, "classification", 1)

    def publish():
        verdict.header.stamp = rig.node.get_clock().now().to_msg()
        publisher.publish(verdict)

    rig.node.create_timer(0.05, publish)
    return verdict


def until_reason(rig, reason):
    rig.states.clear()
    rig.wait(lambda: rig.states and rig.states[-1].reason == reason)
    return rig.states[-1]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_gate_opens_without_torch_and_its_last_word_is_locked(rig, stop):
    locked = rig.listen(Bool, "gate/locked")
    gate = rig.start_gate(timeout=5)
    until_reason(rig, GateState.STARTING)
    rig.wait(lambda: locked)
    assert all(message.data for message in locked)
    stream_verdicts(rig, confidence=0.75, model_id="m")
    state = until_reason(rig, GateState.OPEN)
    assert (state.open, state.label, state.confidence, state.model_id) == (True, "grass", 0.75, "m")
    rig.wait(lambda: not locked[-1].data)
    for topic in ("gate/locked", "gate/state"):
        (offer,) = rig.node.get_publishers_info_by_topic(f"{rig.namespace}/{topic}")
        assert offer.qos_profile.durability == DurabilityPolicy.VOLATILE
        assert offer.qos_profile.reliability == ReliabilityPolicy.RELIABLE
    assert "libtorch" not in Path(f"/proc/{gate.pid}/maps").read_text()
    while gate.poll() is None:  # As under `ros2 launch`, one signal follows another.
        gate.send_signal(stop)
        time.sleep(0.002)
    assert rig.end(gate, stop) == 0
    rig.wait(lambda: locked[-1].data)
    assert "Traceback" not in rig.log


def test_settings_change_at_run_time_and_half_filled_verdicts_do_not_count(rig):
    rig.start_gate(timeout=5, allowed_labels="[gras, gravel]")
    names = rig.node.create_publisher(ClassNames, "classification/classes", LATCHED)
    names.publish(ClassNames(names=["grass", "gravel"]))
    verdict = stream_verdicts(rig)
    until_reason(rig, GateState.LABEL_NOT_ALLOWED)
    rig.wait(lambda: "allowed_labels has ['gras']" in rig.log)
    assert "timeout is -1" in rig.set("timeout", -1.0, "gpify_gate").reason
    assert rig.set("allowed_labels", ["grass"], "gpify_gate").successful
    until_reason(rig, GateState.OPEN)
    verdict.status = verdict.NO_RESULT
    assert not until_reason(rig, GateState.DECLINED).open


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--ros-args -p allowed_lables:=[grass]", "write allowed_labels"),
        ("-p allowed_labels:=[grass]", "-p is not an argument"),
        ("allowed_labels:=[grass]", "is not an argument"),
        ("--ros-args -p threshold:=0.99", "the other node's parameter"),
    ],
)
def test_a_restriction_that_would_be_lost_stops_the_gate(rig, arguments, message):
    assert rig.run([GATE, *arguments.split()]).wait(120) == 2
    assert message in rig.log


@pytest.mark.parametrize(
    ("sections", "stops"),
    [
        ("gpify_gate: {ros__parameters: {allowed_labels: [brick]}}", True),
        ('/**: {ros__parameters: {allowed_labels: [brick], allowed_labels: ["*"]}}', True),
        (
            "/**/gpify_gate: {ros__parameters: {allowed_labels: [brick]}}\n"
            '/**: {ros__parameters: {allowed_labels: ["*"]}}',
            False,
        ),
    ],
)
def test_a_restriction_in_a_file_takes_effect_or_stops_the_gate(rig, tmp_path, sections, stops):
    (tmp_path / "robot.yaml").write_text(sections)
    gate = rig.start_gate("--params-file", tmp_path / "robot.yaml", timeout=5)
    if stops:
        rig.expect_end(gate)
        assert gate.returncode == 2
        assert "robot.yaml: allowed_labels is" in rig.log
    else:
        stream_verdicts(rig)
        assert not until_reason(rig, GateState.LABEL_NOT_ALLOWED).open


def test_two_classifiers_lock_it_although_their_cameras_have_one_name(rig):
    rig.start_gate(timeout=5)
    stream_verdicts(rig, header=Header(frame_id="camera"))
    until_reason(rig, GateState.OPEN)
    stream_verdicts(rig, header=Header(frame_id="camera"))
    until_reason(rig, GateState.CONFLICT)
    assert not any(state.open for state in rig.more(rig.states, 20))


def test_a_second_camera_or_a_second_gate_locks_it_until_it_is_gone(rig):
    rig.start_gate(timeout=5)
    stream_verdicts(rig, header=Header(frame_id="front"))
    until_reason(rig, GateState.OPEN)
    rear = rig.node.create_publisher(ClassificationConfidence, "classification", 1)
    timer = rig.node.create_timer(
        0.5, lambda: rear.publish(ClassificationConfidence(header=Header(frame_id="rear")))
    )
    until_reason(rig, GateState.CONFLICT)
    timer.cancel()
    assert not any(state.open for state in rig.more(rig.states, 20))
    rig.node.destroy_publisher(rear)
    until_reason(rig, GateState.OPEN)
    second = rig.start_gate(timeout=5)
    until_reason(rig, GateState.CONFLICT)
    rig.end(second, signal.SIGINT)
    until_reason(rig, GateState.OPEN)


def test_the_brake_sends_zero_while_the_gate_is_locked_or_dead(rig):
    mux = yaml.safe_load((EXAMPLES / "twist_mux.yaml").read_text())["/**"]["ros__parameters"]
    (lock,), topics = mux["locks"].values(), mux["topics"]
    order = [topics["navigation"], lock, topics["brake"], topics["teleop"]]
    assert order == sorted(order, key=lambda each: each["priority"])
    assert lock["timeout"] > 0
    # Nav2's last stage publishes plain Twist on cmd_vel, in Humble and in Jazzy.
    assert (topics["navigation"]["topic"], mux["use_stamped"]) == ("cmd_vel", False)
    inside_nav2 = {"cmd_vel_nav", "cmd_vel_smoothed", "cmd_vel_teleop"}
    assert inside_nav2.isdisjoint(each["topic"] for each in topics.values())
    zeros = rig.listen(Twist, topics["brake"]["topic"])
    settings = ("--params-file", EXAMPLES / "twist_mux.yaml")
    rig.start(*settings, program=(sys.executable, EXAMPLES / "brake.py"))
    gate = rig.start_gate(timeout=5)
    rig.more(zeros, 3)
    stream_verdicts(rig)

    def released():
        before = len(zeros)
        return all(state.open for state in rig.more(rig.states, 10)) and len(zeros) == before

    rig.wait(released)
    rig.end(gate)
    assert {each == Twist() for each in rig.more(zeros, 3)} == {True}


def test_the_planner_picks_once_and_never_on_a_frame_of_the_object_before(rig):
    rig.start(program=(sys.executable, EXAMPLES / "pick_planner.py"))
    picks = rig.listen(String, "pick")
    arrivals = rig.node.create_publisher(Header, "object_arrived", 1)
    gate = rig.node.create_publisher(GateState, "gate/state", 1)
    rig.wait(lambda: arrivals.get_subscription_count() and gate.get_subscription_count() == 2)
    rig.wait(lambda: rig.node.count_publishers(f"{rig.namespace}/pick"))

    def say(is_open, milliseconds, label):
        for _ in range(3):
            stamp = to_stamp(milliseconds * 10**6)
            gate.publish(GateState(open=is_open, image_stamp=stamp, label=label))
            rig.call(ListParameters, "list_parameters", "pick_planner")  # It has had a turn.

    arrivals.publish(Header(stamp=to_stamp(10 * 10**9)))
    say(True, 9900, "the object before")
    say(False, 10100, "locked")
    say(True, 13000, "gone by")
    say(True, 10200, "glass")
    say(True, 10300, "twice")
    rig.wait(lambda: picks)
    assert [pick.data for pick in picks] == ["glass"]
