from importlib.util import find_spec

import pytest

HAS_ROS = find_spec("rclpy") and find_spec("gpify_ros.msg")
collect_ignore_glob = [] if HAS_ROS else ["*.py"]


@pytest.fixture
def rig(tmp_path):
    import rclpy
    from rig import Rig

    rclpy.init(args=[])
    rig = Rig(tmp_path)
    yield rig
    rig.close()
    rclpy.shutdown()
