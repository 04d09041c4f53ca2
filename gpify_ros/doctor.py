"""The checks behind `gpify doctor`. They load even where torch or ROS does not."""

import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from gpify_ros.errors import InputError, way_to_get
from gpify_ros.gate.stamps import SECOND, clock_offset, stamp_fault
from gpify_ros.settings import GateSettings

if TYPE_CHECKING:
    from gpify_ros.nodes.sampling import Sample

_NVIDIA_SIGNS = ("/dev/nvidiactl", "/etc/nv_tegra_release")
_LIBRARIES = ("numpy", "cv2", "simplejpeg", "torch", "torchvision", "timm")

# Fast DDS's default shared-memory segment.
LARGE_BYTES = 512 * 1024
MAX_LOST = 0.1
_PROFILE = "Make the camera's QoS reliable, or start it with config/fastdds.xml (see docs/node.md)"


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str
    fix: str = ""
    """Empty only when all is well."""


def check_python() -> Finding:
    where = "the system's own" if sys.prefix == sys.base_prefix else "an environment"
    return Finding("ok", "Python", f"{platform.python_version()} at {sys.executable}, {where}")


def check_libraries() -> Finding:
    versions = []
    for name in _LIBRARIES:
        try:
            versions.append(f"{name} {import_module(name).__version__}")
        except Exception as error:  # A mismatched build can raise anything.
            way_out = f"Reinstall {name}, in a build that matches this Python, NumPy and torch"
            return _failed_import("libraries", name, error, way_out)
    return Finding("ok", "libraries", ", ".join(versions))


def check_device(setting: str) -> Finding:
    from gpify_ros.runtimes.devices import choose_device

    way_out = (
        "Install a CUDA build of torch (on a Jetson, NVIDIA's own), and check that nvidia-smi "
        "works and CUDA_VISIBLE_DEVICES hides nothing. Or use the device cpu"
    )
    try:
        device, reason = choose_device(setting)
    except InputError as error:
        return Finding("problem", "device", str(error).rpartition(":")[0], way_out)
    if device.type == "cpu" and setting == "auto" and any(Path(p).exists() for p in _NVIDIA_SIGNS):
        return Finding("warning", "device", f"cpu, beside an NVIDIA GPU: {reason}", way_out)
    return Finding("ok", "device", f"{device} ({reason})")


def check_ros() -> Finding:
    """A message's compiled half loads only when it is first used, so one is serialised."""
    for name in ("rclpy.serialization", "sensor_msgs.msg", "diagnostic_msgs.msg", "gpify_ros.msg"):
        try:
            module = import_module(name)
            if name == "gpify_ros.msg":
                for message in (module.ClassificationConfidence(), module.GateState()):
                    import_module("rclpy.serialization").serialize_message(message)
        except Exception as error:
            way_out = (
                "Use the Python that ROS was built for, rebuild gpify_ros with it, source "
                "install/setup.bash, and run from outside the source folder"
            )
            return _failed_import("ROS", name, error, way_out)
    return Finding("ok", "ROS", "rclpy and gpify_ros's messages load")


def check_model(folder: Path, device: str) -> Iterator[Finding]:
    from gpify_ros.model.model import Model

    try:
        model = Model.load(folder, device)
    except InputError as error:
        text, _, fix = str(error).rpartition(": ")
        yield Finding("problem", "model", text, fix)
        return
    what = f"{model.model_id}, {len(model.classes)} classes, threshold {model.threshold:.3f}"
    if model.threshold > 1:
        way_out = "Train with more photos or a higher --max-risk: `gpify info` says which"
        yield Finding("problem", "model", f"{what}: it accepts nothing", way_out)
    else:
        yield Finding("ok", "model", what)
    if model.runtime.name.startswith("plain"):
        way_out = "The warning above says why. On a CPU, install openvino"
        yield Finding("warning", "runtime", f"{model.runtime.name}, which is slow", way_out)
    else:
        yield Finding("ok", "runtime", model.runtime.name)


def _failed_import(subject: str, name: str, error: Exception, way_out: str) -> Finding:
    if isinstance(error, ModuleNotFoundError) and name.startswith(error.name or "?"):
        return Finding("problem", subject, f"{name} is missing", way_to_get(error.name or ""))
    cause = str(error).strip().partition("\n")[0]
    return Finding("problem", subject, f"{name} does not load ({cause})", way_out)


def check_topic(sample: "Sample") -> Iterator[Finding]:
    if not sample.publishers:
        text = f"nothing publishes images on {sample.topic}. Image topics: {sample.others}"
        way_out = "Start the camera, and check the topic, ROS_DOMAIN_ID and RMW_IMPLEMENTATION"
        yield Finding("problem", "publishers", text, way_out)
        return
    text = f"{', '.join(sample.publishers)} on {sample.topic}"
    if len(sample.publishers) > 1:
        yield Finding("warning", "publishers", text, "Give each camera its own topic and node")
    else:
        yield Finding("ok", "publishers", text)
    if sample.reliable or sample.frame_bytes < LARGE_BYTES:
        yield Finding("ok", "QoS", "reliable" if sample.reliable else "best effort")
    else:
        text = f"best effort, which can lose most frames of {sample.frame_bytes / 1e6:.1f} MB"
        yield Finding("warning", "QoS", text, _PROFILE)
    if not sample.arrivals:
        way_out = f"Check that the camera is streaming, or listen for more --seconds. {_PROFILE}"
        yield Finding("problem", "rate", f"no frame came in {sample.seconds:g} s", way_out)
        return
    if sample.bad_image:
        way_out = "Use a colour or mono topic, in an encoding that docs/node.md lists"
        yield Finding("problem", "encoding", sample.bad_image, way_out)
    else:
        yield Finding("ok", "encoding", sample.encoding)
    yield _rate(sample)
    yield from _lost_frames(sample)
    arrivals = [arrival.ros for arrival in sample.arrivals]
    if fault := stamp_fault(sample.stamps, arrivals):
        yield Finding("problem", "clock", *fault)
    else:
        offset = 1000 * clock_offset(sample.stamps, arrivals)
        yield Finding("ok", "clock", f"frames arrive {offset:.0f} ms after their stamps")


def _rate(sample: "Sample") -> Finding:
    gaps = np.diff([arrival.steady for arrival in sample.arrivals]) / SECOND
    longest = gaps.max() if len(gaps) else sample.seconds
    text = (
        f"{1 / (gaps.mean() if len(gaps) else longest):.1f} Hz, with gaps of up to {longest:.2f} s"
    )
    if longest < GateSettings().timeout / 2:
        return Finding("ok", "rate", text)
    way_out = f"Raise the camera's rate, or the gate's timeout to about {2 * longest:.1f} s"
    return Finding("warning", "rate", text, way_out)


def _lost_frames(sample: "Sample") -> Iterator[Finding]:
    """Counted from the gaps between stamps, so it includes what the driver itself drops."""
    gaps = np.diff(sample.stamps)
    if len(gaps := gaps[gaps > 0]) < 4:
        return
    periods = gaps / np.sort(gaps)[len(gaps) // 5]
    lost = (np.round(periods) - 1)[periods > 1.75].sum()
    share = lost / (lost + len(gaps))
    text = f"about {share:.0%}"
    if share > MAX_LOST:
        yield Finding("warning", "lost frames", text, f"{_PROFILE}. Or send smaller frames")
    else:
        yield Finding("ok", "lost frames", text)
