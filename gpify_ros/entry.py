"""Starts the programs. It needs only the standard library, so it can name a wrong Python."""

import os
import signal
import sys
from importlib import import_module
from importlib.util import find_spec
from types import FrameType
from typing import NoReturn

from gpify_ros.errors import InputError

_BAD_INPUT = 2
_INTERRUPTED = 130
_ROS_MODULES = ("rclpy", "rcl_interfaces", "sensor_msgs", "gpify_ros.msg")


def command_line() -> NoReturn:
    _run("gpify", "gpify_ros.cli.main")


def classifier_node() -> NoReturn:
    _run("gpify-node", "gpify_ros.nodes.main")


def _run(program: str, module: str) -> NoReturn:
    """Every failure that a user can mend ends here, as one line."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # OpenMP's threads spin for long while they wait. Beside other busy programs, as on any robot,
    # that makes torch many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _interrupt)
    try:
        sys.exit(import_module(module).main())
    except KeyboardInterrupt:
        problem, status = "interrupted", _INTERRUPTED
    except InputError as error:
        problem, status = str(error), _BAD_INPUT
    except ModuleNotFoundError as error:
        problem, status = _missing(error.name or ""), _BAD_INPUT
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        problem, status = f"{where}{error.strerror or error}", _BAD_INPUT
    print(f"{program}: {' '.join(problem.splitlines())}", file=sys.stderr)
    sys.exit(status)


def _interrupt(number: int, frame: FrameType | None) -> None:
    # Under `ros2 launch`, Ctrl-C arrives twice. The second must not break the clean-up.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    raise KeyboardInterrupt


def _missing(module: str) -> str:
    if module == "gpify_ros.msg" and find_spec("rclpy"):
        way_out = "build with colcon, or install a C++ compiler and reinstall gpify_ros"
    elif module in _ROS_MODULES:
        way_out = "source ROS 2 and a colcon build of gpify_ros, or install the `ros` extra"
    elif module == "skimage":
        way_out = "install gpify_ros with its `demo` extra"
    else:
        way_out = "activate the Python environment that has gpify_ros's dependencies"
    return f"{sys.executable} has no module {module}: {way_out}"
