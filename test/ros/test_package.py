import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import yaml
from programs import COLCON_INSTALL
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import Image

import gpify_ros
from gpify_ros import Model, Result, Status, msg
from gpify_ros.gate.state_machine import Reason
from gpify_ros.msg import ClassificationConfidence, GateState
from gpify_ros.nodes.conversions import image_message
from gpify_ros.settings import ClassifierSettings, GateSettings

SOURCE = Path(__file__).parents[2]


def test_an_empty_message_is_not_accepted():
    message = ClassificationConfidence()
    assert (message.status, message.accepted, message.class_id) == (message.NO_RESULT, False, -1)
    assert message.confidence < message.threshold
    assert (GateState().open, GateState().reason) == (False, GateState.STARTING)


def test_a_result_has_the_messages_fields_and_constants():
    names = {field.name for field in fields(Result)} | {"accepted", "header"}
    assert names == set(ClassificationConfidence.get_fields_and_field_types())
    assert all(getattr(ClassificationConfidence, status.name) == status for status in Status)
    assert all(getattr(GateState, reason.name) == reason for reason in Reason)


def test_a_planner_imports_the_message_without_torch(tmp_path):
    code = "import sys, gpify_ros.msg; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"False"


@pytest.mark.skipif(not COLCON_INSTALL, reason="GPIFY_COLCON_INSTALL is not set")
def test_the_api_and_the_message_come_from_the_colcon_install():
    for module in (gpify_ros, msg, sys.modules[Model.__module__]):
        assert module.__file__.startswith(COLCON_INSTALL)


def test_the_settings_file_holds_every_parameter_at_its_default():
    settings = yaml.safe_load((SOURCE / "config/gpify.yaml").read_text())["/**"]["ros__parameters"]
    assert settings == ClassifierSettings().model_dump() | GateSettings().model_dump(mode="json")


def test_the_launch_file_starts_both_nodes(rig, ground_folder, drive):
    pytest.importorskip("launch_ros")
    arguments = [f"model:={ground_folder}", f"namespace:={rig.namespace}", "image:=front/raw"]
    arguments += ["use_receipt_time:=true", "allowed_labels:=[grass,gravel]", "timeout:=5"]
    rig.run(["ros2", "launch", "gpify_ros", "gpify.launch.py", *arguments])
    rig.connect(rig.node.create_publisher(Image, "front/raw", 1), image_message(drive[0].frame))
    assert rig.verdicts[-1].label == "brick"
    rig.wait(lambda: rig.states)
    assert rig.call(GetParameters, "get_parameters", "gpify_gate", names=["allowed_labels"]).values[
        0
    ].string_array_value == ["grass", "gravel"]
