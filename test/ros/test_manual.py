"""Runs the README and the tutorial as they are written. Only `ros2` and `scripts/` are left out."""

import os
import re
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from PIL import Image as Picture
from programs import FOLDER
from rig import add_sensor_noise
from sensor_msgs.msg import Image

from gpify_ros.msg import GateState
from gpify_ros.nodes.conversions import image_message

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def follow(page, rig, folder):
    """Run each command in turn, and leave the nodes and the Python code running."""
    where = {"cwd": folder, "env": os.environ | {"PATH": f"{FOLDER}:{os.environ['PATH']}"}}
    lines = "".join(blocks(page, "bash")).replace("\\\n", "").splitlines()
    for line in filter(None, map(str.strip, lines)):
        if line.startswith("gpify-"):
            rig.run(["bash", "-c", f"exec {line.removesuffix('&')}"], **where)
        elif line.startswith("ros2 launch"):
            launch_file = (ROOT / "launch/gpify.launch.py").read_text()
            assert all(f'"{name}": (' in launch_file for name in re.findall(r"(\w+):=", line))
        elif not line.startswith(("scripts/", "source ")):
            done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, **where)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    for code in blocks(page, "python"):
        rig.run([sys.executable, "-c", code], **where)


def show(rig, view):
    camera, shots = rig.node.create_publisher(Image, "/camera/image_raw", 1), count()

    def publish():
        image = image_message(view[0].frame)
        add_sensor_noise(image, view[0].frame, next(shots))
        image.header.stamp = rig.node.get_clock().now().to_msg()
        camera.publish(image)

    rig.node.create_timer(0.1, publish)
    return rig.listen(GateState, "/gate/state")


def test_the_tutorial_goes_from_bags_to_a_planner_that_stops_on_brick(rig, tmp_path, drive):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    follow("docs/tutorial.md", rig, tmp_path)
    assert (
        (tmp_path / "bags/labels.csv").read_text().startswith(blocks("docs/tutorial.md", "csv")[0])
    )
    states = show(rig, view := [drive[19]])
    rig.wait(lambda: rig.log.endswith("\ngo\n"))
    view[0] = drive[3]
    rig.wait(lambda: states[-1].reason == GateState.LABEL_NOT_ALLOWED)
    rig.wait(lambda: rig.log.endswith("\nstop\n"))


def test_the_readme_goes_from_photos_to_verdicts_at_the_gate(rig, ground_photos, tmp_path, drive):
    for photo in ground_photos.glob("*/[0-2]?.png"):
        (home := tmp_path / "photos" / photo.parent.name).mkdir(parents=True, exist_ok=True)
        (home / photo.name).symlink_to(photo)
    for index, step in enumerate(drive[::4]):
        home = tmp_path / ("new_photos" if step.known else "other_things") / step.scene
        home.mkdir(parents=True, exist_ok=True)
        Picture.fromarray(step.frame).save(home / f"{index}.png")
    follow("README.md", rig, tmp_path)
    assert (tmp_path / "report/report.html").exists()
    states = show(rig, [drive[19]])
    rig.wait(lambda: states and states[-1].label == "grass")
