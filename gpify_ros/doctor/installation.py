"""Checks Python, torch, CUDA, ROS and a model."""

import platform
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from gpify_ros.doctor.finding import Finding
from gpify_ros.errors import InputError, way_to_get

_NVIDIA_SIGNS = ("/dev/nvidiactl", "/etc/nv_tegra_release")
_LIBRARIES = ("numpy", "cv2", "simplejpeg", "torch", "torchvision", "timm")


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
    from gpify_ros.model.devices import choose_device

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
