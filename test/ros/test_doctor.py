import json
import os

import numpy as np
import pytest
from programs import GPIFY, gpify
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

from gpify_ros.doctor import check_topic
from gpify_ros.gate.state_machine import Now
from gpify_ros.nodes.conversions import image_message
from gpify_ros.nodes.sampling import Sample

MS = 10**6


def examine(rig, *arguments):
    doctor = rig.run([GPIFY, "doctor", "--json", "--seconds", "2", *arguments])
    rig.expect_end(doctor)
    report = json.loads(rig.log.splitlines()[-1])
    assert all(bool(each["fix"]) == (each["level"] != "ok") for each in report["findings"])
    assert doctor.returncode == (0 if report["ok"] else 1)
    return {each["subject"]: (each["level"], each["text"]) for each in report["findings"]}


def test_a_depth_camera_with_no_stamps_and_a_wrong_topic_are_named(rig, ground_folder):
    camera = rig.node.create_publisher(Image, "depth", qos_profile_sensor_data)
    depth = image_message(np.zeros((48, 64), np.uint16), "16UC1")
    rig.node.create_timer(0.05, lambda: camera.publish(depth))
    found = examine(rig, ground_folder, "--topic", camera.topic_name)
    assert {s for s, (level, _) in found.items() if level == "problem"} == {"encoding", "clock"}
    assert found["QoS"] == ("ok", "best effort")
    assert {"Python", "libraries", "ROS", "device", "model", "runtime", "rate"} < found.keys()
    found = examine(rig, "nowhere", "--topic", "/typo", "--device", "cuda:99")
    assert camera.topic_name in found["publishers"][1]
    assert [found[subject][0] for subject in ("model", "device")] == ["problem"] * 2


def test_a_broken_torch_is_a_finding_and_not_a_traceback(tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.8: cannot open')")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    done = gpify("doctor", env=os.environ | {"PYTHONPATH": path})
    assert (done.returncode, done.stderr) == (1, "")
    assert "torch does not load (libcudnn.so.8" in done.stdout


@pytest.mark.parametrize(
    ("times", "offset", "changes", "expected"),
    [
        (range(0, 3000, 33), 20, {}, {}),
        (range(0, 3000, 33), 2000, {}, {"clock": "2.00 s behind"}),
        (range(0, 3000, 33), -700, {}, {"clock": "0.70 s ahead"}),
        (range(0, 3000, 33), 20, {"stamps": [7] * 91}, {"clock": "repeats one stamp"}),
        ([t for t in range(0, 3000, 33) if t % 4], 20, {}, {"lost frames": "about 25%"}),
        (range(0, 3000, 1000), 20, {}, {"rate": "1.0 Hz"}),
        ([], 20, {"reliable": False}, {"QoS": "2.8 MB", "rate": "no frame"}),
        (range(0, 3000, 33), 20, {"publishers": ["/a", "/b"]}, {"publishers": "/a, /b"}),
    ],
)
def test_what_is_wrong_with_a_stream_is_found(times, offset, changes, expected):
    stamps = [(10**6 + time) * MS for time in times]
    arrivals = [Now(stamp + offset * MS, stamp) for stamp in stamps]
    healthy = Sample("/image", 3, "", ["/camera"], True, stamps, arrivals, 1280 * 720 * 3, "rgb8")
    findings = check_topic(Sample(**vars(healthy) | changes))
    wrong = {each.subject: each.text for each in findings if each.level != "ok"}
    assert wrong.keys() == expected.keys()
    assert all(text in wrong[subject] for subject, text in expected.items())
