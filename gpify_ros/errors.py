"""The errors that users are meant to see, and help with their wording."""

import json
import re
from collections.abc import Sequence
from importlib.util import find_spec

NAMED = 5
_ROS_MODULES = ("rclpy", "diagnostic_msgs", "rcl_interfaces", "sensor_msgs", "gpify_ros.msg")
# Control characters, line separators, changes of writing direction, and undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class InputError(ValueError):
    """Bad input. The message is one line that names the file or setting, and the way out."""


class BadImageError(InputError):
    """An image that cannot be turned into a picture."""


class DepthImageError(BadImageError):
    """Distances, which are no picture however well they decode."""


def way_to_get(module: str) -> str:
    """How to mend a missing module."""
    if module == "gpify_ros.msg" and find_spec("rclpy"):
        return "build with colcon, or install a C++ compiler and reinstall gpify_ros"
    if module in _ROS_MODULES:
        return "source ROS 2 and a colcon build of gpify_ros, or install the `ros` extra"
    if module == "skimage":
        return "install gpify_ros with its `demo` extra"
    return "activate the Python environment that has gpify_ros's dependencies"


def printable(text: str) -> str:
    """One line that cannot steer a terminal. The escapes are JSON's, so JSON keeps its meaning."""
    return _UNPRINTABLE.sub(lambda found: json.dumps(found[0])[1:-1], text)


def brief(error: BaseException) -> str:
    """A library's error, short enough for one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.200}"


def listed(items: Sequence[str]) -> str:
    """The first few, for a message."""
    more = [f"and {len(items) - NAMED} more"] if len(items) > NAMED else []
    return "; ".join([*items[:NAMED], *more])
