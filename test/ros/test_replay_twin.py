import pytest
from rclpy.serialization import deserialize_message
from recorder import record
from rosbags.rosbag2 import Reader
from sensor_msgs.msg import Image

from gpify_ros.gate.stamps import nanoseconds
from gpify_ros.msg import ClassificationConfidence, GateState
from gpify_ros.nodes.conversions import from_message, image_message
from gpify_ros.replay.replay import replay_bags


def first_state_for_each_frame(states):
    return {nanoseconds(s.image_stamp): (s.open, s.reason, s.label) for s in reversed(states)}


def test_replay_says_what_the_live_node_and_gate_said(rig, ground_folder, drive, tmp_path):
    (settings := tmp_path / "robot.yaml").write_text(
        "/**: {ros__parameters: {timeout: 60, unlock_after: 2, allowed_labels: [brick, grass]}}"
    )
    rig.start_gate("--params-file", settings)
    rig.start("--params-file", settings, model=ground_folder)
    camera, stamps = rig.node.create_publisher(Image, "image", 1), []
    # The classifier may find the rig before it finds the gate, which would then miss a verdict.
    rig.connect(
        camera, image_message(drive[10].frame), lambda: any(s.image_stamp.sec for s in rig.states)
    )
    for step in drive:
        image = image_message(step.frame)
        image.header.stamp, image.header.frame_id = rig.node.get_clock().now().to_msg(), "lens"
        camera.publish(image)
        rig.wait(lambda i=image: rig.answered(i) and rig.states[-1].image_stamp == i.header.stamp)
        stamps.append(nanoseconds(image.header.stamp))

    bag = record(
        tmp_path / "run", [step.frame for step in drive], times=[s + 10**7 for s in stamps]
    )
    replay_bags(ground_folder, [bag], tmp_path / "out", settings=[settings])
    with Reader(tmp_path / "out/run.replay") as reader:
        verdicts, states = (
            [
                deserialize_message(bytes(data), kind)
                for *_, data in reader.messages(reader.topics[topic].connections)
            ]
            for topic, kind in (
                ("/replay/classification", ClassificationConfidence),
                ("/replay/gate/state", GateState),
            )
        )
    for live, replayed in zip(rig.verdicts[-len(drive) :], verdicts, strict=True):
        assert (live.header, live.accepted) == (replayed.header, replayed.accepted)
        for name, value in from_message(live).as_json().items():
            expected = (
                pytest.approx(value, 1e-4, 1e-4) if isinstance(value, float | tuple) else value
            )
            assert from_message(replayed).as_json()[name] == expected, name
    live, replayed = map(first_state_for_each_frame, (rig.states, states))
    assert [live[stamp] for stamp in stamps] == [replayed[stamp] for stamp in stamps]
    assert {GateState.OPEN, GateState.LABEL_NOT_ALLOWED} < {live[stamp][1] for stamp in stamps}
