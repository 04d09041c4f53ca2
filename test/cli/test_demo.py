import re
from importlib.util import find_spec

import pytest
from PIL import Image
from programs import gpify


@pytest.mark.slow
def test_the_demo_accepts_known_ground_and_nothing_else(tmp_path):
    """Over DDS where ROS is installed. `.ci/installs` runs it where there is none."""
    ros = bool(find_spec("rclpy") and find_spec("gpify_ros.msg"))
    done = gpify("demo", "-o", tmp_path / "it's: here")
    assert done.returncode == 0, done.stderr
    assert ("over DDS" if ros else "in-process") in done.stdout
    assert ("Active on" in done.stderr) == ros
    assert int(re.search(r"Known ground: (\d+) of 40", done.stdout)[1]) >= 36
    assert "covered lens: 0 of 32" in done.stdout
    assert int(re.search(r"open on (\d+) known frames and 0 unknown", done.stdout)[1]) >= 20
    assert done.stdout.count("covered lens  blank") == 8
    assert Image.open(tmp_path / "it's: here/drive.png").format == "PNG"
