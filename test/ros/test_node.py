import json
import os
import signal
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import cv2
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from programs import gpify
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image

from gpify_ros import Status
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.msg import ClassNames
from gpify_ros.nodes.conversions import from_message, image_message
from gpify_ros.nodes.overlay import DeclinedFrames
from gpify_ros.nodes.pipeline import NewestFrameWorker

SETTINGS = Path(__file__).parents[2] / "config/gpify.yaml"


@pytest.mark.slow
def test_messages_match_predict_on_real_photos(rig, shared, trash_folder):
    task = shared / "data/trash"
    photos = (find_photos(task / "test") + find_photos(task / "unknown"))[::5]
    done = gpify("predict", trash_folder, *photos, "--json")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(rows) == 208
    rig.start(model=trash_folder)
    camera = rig.node.create_publisher(Image, "image", 1)
    rig.connect(camera, image_message(read_photo(Path(rows[0]["path"]))))
    for row in rows:
        verdict = rig.judge(camera, image_message(read_photo(Path(row.pop("path")))))
        published = from_message(verdict).as_json() | {"accepted": verdict.accepted}
        assert published.keys() == row.keys()
        for name, value in row.items():
            inexact = isinstance(value, float | list)
            assert published[name] == (pytest.approx(value, 1e-4, 1e-4) if inexact else value), name
    assert {row["status"] for row in rows} == {"accepted", "ambiguous", "unfamiliar"}


def test_each_frame_gets_one_verdict_and_bad_ones_do_no_harm(
    rig, ground_folder, ground_model, drive
):
    rig.start(model=ground_folder)
    camera = rig.node.create_publisher(Image, "image", 1)
    frame = drive[0].frame
    rig.connect(camera, image_message(frame))
    rig.judge(camera, image_message(frame))
    rig.verdicts.clear()
    short = image_message(frame)
    short.height += 1
    for bad in (
        image_message(frame[..., :2], "16UC1"),
        image_message(frame, "h264"),
        short,
        *[Image()] * 20,
    ):
        verdict = rig.judge(camera, bad)
        assert from_message(verdict) == ground_model.failure(Status.BAD_IMAGE)
        assert not verdict.accepted
    verdict = rig.judge(camera, image_message(frame[..., ::-1], "bgr8"))
    assert verdict.confidence == pytest.approx(ground_model(frame).confidence, abs=1e-4)
    assert len(rig.verdicts) == 24
    assert all(cause in rig.log for cause in ("'16UC1' is a depth image", "'h264'", "cut short"))
    assert 1 <= rig.log.count("the image is empty") < 20
    assert f"on {ground_model.device} ({ground_model.device_reason})" in rig.log


def test_the_node_follows_a_camera_that_starts_late_and_restarts_with_other_qos(
    rig, ground_folder, drive
):
    rig.node.create_publisher(Image, "another_camera", 1)
    rig.start(model=ground_folder, use_sim_time="true")
    rig.wait(lambda: "another_camera" in rig.log)
    for qos in (qos_profile_sensor_data, QoSProfile(depth=5)):
        camera = rig.node.create_publisher(Image, "image", qos)

        def matched(camera=camera, qos=qos):
            subscribers = rig.node.get_subscriptions_info_by_topic(camera.topic_name)
            return [each.qos_profile.reliability for each in subscribers] == [qos.reliability]

        rig.wait(matched)
        rig.connect(camera, image_message(drive[0].frame))
        assert rig.verdicts[-1].label == "brick"
        rig.node.destroy_publisher(camera)


def test_compressed_images_follow_the_remapping_of_image(rig, ground_folder, drive):
    rig.start("-r", "image:=front/raw", model=ground_folder, image_transport="compressed")
    camera = rig.node.create_publisher(CompressedImage, "front/raw/compressed", 1)
    jpeg = cv2.imencode(".jpg", drive[0].frame)[1].tobytes()
    rig.connect(camera, CompressedImage(format="jpeg", data=jpeg))
    assert rig.verdicts[-1].label == "brick"


def test_frames_that_come_during_work_give_way_to_the_newest():
    taken, started, may_finish = [], threading.Semaphore(0), threading.Event()

    def work(frame):
        taken.append(frame)
        started.release()
        may_finish.wait()

    worker = NewestFrameWorker(work)
    worker.offer(b"first")
    started.acquire()
    for frame in (b"old", b"newer", b"newest"):
        worker.offer(frame)
    may_finish.set()
    started.acquire()
    worker.stop()
    assert taken == [b"first", b"newest"]


def test_a_burst_is_not_worked_through(rig, ground_folder, drive):
    rig.start(model=ground_folder, device="cpu")
    camera, image = (
        rig.node.create_publisher(Image, "image", 300),
        image_message(drive[0].frame[:8]),
    )
    rig.connect(camera, image)
    rig.process.send_signal(signal.SIGSTOP)
    for _ in range(200):
        camera.publish(rig.stamped(image))
    rig.process.send_signal(signal.SIGCONT)
    rig.wait(lambda: rig.answered(image))
    stamps = [verdict.header.stamp.sec for verdict in rig.verdicts]
    assert stamps == sorted(set(stamps))
    assert len(stamps) < 100


def test_a_lifecycle_manager_can_load_refuse_and_swap_models(
    rig, ground_folder, ground_model, drive, tmp_path
):
    def change(label):
        return rig.call(ChangeState, "change_state", transition=Transition(label=label)).success

    def set_model(path):
        return rig.set("model", str(path)).successful

    rig.start(model=tmp_path / "nowhere", autostart="false")
    assert not change("configure")
    assert "nowhere does not exist" in rig.log
    assert "nowhere does not exist" in rig.diagnosis("Cannot configure")[0].message
    impossible = Transition(id=Transition.TRANSITION_ACTIVATE)
    assert not rig.call(ChangeState, "change_state", transition=impossible).success
    assert rig.call(GetState, "get_state").current_state.label == "unconfigured"
    camera = rig.node.create_publisher(Image, "image", 1)
    for _ in range(2):
        assert set_model(ground_folder)
        assert change("configure")
        assert not set_model(tmp_path)
        rig.wait(lambda: camera.get_subscription_count() == 0)
        assert change("activate")
        rig.connect(camera, image_message(drive[0].frame))
        names, latched = [], QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        rig.node.create_subscription(ClassNames, "classification/classes", names.append, latched)
        rig.wait(names.__len__)
        assert (names[0].model_id, *names[0].names) == (
            ground_model.model_id,
            *ground_model.classes,
        )
        assert change("deactivate")
        assert change("cleanup")
    assert change("shutdown")


def test_saving_stops_at_the_cap_and_deletes_nothing(ground_model, drive, tmp_path):
    (tmp_path / "earlier.jpg").write_bytes(bytes(400_000))
    declined, frame = DeclinedFrames(tmp_path, 0.5), drive[8].frame
    for _ in range(30):
        declined.save(frame, ground_model(frame))
    sizes = [path.stat().st_size for path in tmp_path.rglob("*.jpg")]
    assert 400_000 == max(sizes) < sum(sizes) <= 500_000
    assert "is full" in declined.problem


@pytest.mark.parametrize(
    ("stage", "stop"), [("libtorch_cpu", signal.SIGINT), ("libopenvino", signal.SIGTERM)]
)
def test_a_signal_during_import_or_load_ends_the_node_cleanly(rig, ground_folder, stage, stop):
    node = rig.start(model=ground_folder, device="cpu")
    rig.wait(lambda: stage in Path(f"/proc/{node.pid}/maps").read_text())
    assert rig.end(node, stop) == 0
    assert "Traceback" not in rig.log


def test_large_best_effort_frames_arrive_with_the_fast_dds_profile(rig):
    camera = """
import numpy, rclpy, sys, time
from gpify_ros.nodes.conversions import Image, image_message
rclpy.init(args=[])
node = rclpy.create_node("camera")
images = node.create_publisher(Image, sys.argv[1], rclpy.qos.qos_profile_sensor_data)
while rclpy.ok():
    images.publish(image_message(numpy.zeros((2160, 3840, 3), numpy.uint8)))
    time.sleep(0.2)
"""
    profile = {"FASTRTPS_DEFAULT_PROFILES_FILE": str(SETTINGS.with_name("fastdds.xml"))}
    command = [sys.executable, "-c", camera, f"{rig.namespace}/image"]
    rig.run(command, env=os.environ | profile, cwd="/")
    assert rig.more(rig.listen(Image, "image", qos_profile_sensor_data), 3)[0].width == 3840
    assert "XMLPARSER" not in rig.log


def test_the_profile_leaves_the_network_transport_to_ros():
    """Humble adds a loopback transport for ROS_LOCALHOST_ONLY, and keeps any that is declared."""
    profile = ElementTree.parse(SETTINGS.with_name("fastdds.xml"))
    assert [each.text for each in profile.iterfind(".//{*}type")] == ["SHM"]
    assert profile.findtext(".//{*}useBuiltinTransports") == "true"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_node_starts_from_its_settings_file_and_stops_cleanly(rig, ground_folder, drive, stop):
    rig.start("--params-file", SETTINGS, "-p", f"model:={ground_folder}")
    rig.connect(rig.node.create_publisher(Image, "image", 1), image_message(drive[0].frame))
    rig.process.send_signal(stop)
    rig.process.send_signal(stop)
    assert rig.process.wait(60) == 0
    assert "Traceback" not in rig.log


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "model is not set"),
        ({"model": "m", "image_transport": "theora"}, "theora"),
        ({"autostart": "3"}, "autostart"),
        ({"treshold": "0.9"}, "write threshold"),
    ],
)
def test_bad_parameters_stop_the_node_with_the_cause(rig, parameters, message):
    rig.start(**parameters)
    assert rig.process.wait(120) == 2
    assert message in rig.log
    assert "Traceback" not in rig.log


def test_a_settings_file_with_tabs_is_named(rig, tmp_path):
    (tmp_path / "tabs.yaml").write_text(SETTINGS.read_text().replace("  ", "\t"))
    rig.start("--params-file", tmp_path / "tabs.yaml")
    assert rig.process.wait(120) == 2
    assert "tabs.yaml" in rig.log
    assert "Traceback" not in rig.log
