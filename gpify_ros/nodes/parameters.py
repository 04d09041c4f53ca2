"""The classifier node's parameters."""

from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from gpify_ros.errors import InputError

TRANSPORTS = ("raw", "compressed")
PARAMETERS: dict[str, tuple[Any, str]] = {
    "model": ("", "The model folder that `gpify train` wrote."),
    "device": ("auto", "auto, cpu, cuda or cuda:N."),
    "image_transport": ("raw", "raw, or compressed for the topic `image` plus /compressed."),
    "autostart": (True, "Configure and activate at once, without a lifecycle manager."),
}


class Parameters:
    """They are read on configure, and cannot change from then until cleanup."""

    def __init__(self, node: Node) -> None:
        self.in_use = False
        self._node = node
        for name, (default, description) in PARAMETERS.items():
            node.declare_parameter(name, default, ParameterDescriptor(description=description))
        node.add_on_set_parameters_callback(self._check_change)

    def __getitem__(self, name: str) -> Any:
        return self._node.get_parameter(name).value

    def check(self) -> None:
        if not self["model"]:
            raise InputError("the parameter model is not set: give it a folder from `gpify train`")
        if self["image_transport"] not in TRANSPORTS:
            raise InputError(
                f"image_transport is {self['image_transport']!r}: give {' or '.join(TRANSPORTS)}"
            )

    def _check_change(self, changes: list[Parameter]) -> SetParametersResult:
        for change in changes:
            if self.in_use and change.name in PARAMETERS and change.value != self[change.name]:
                reason = f"{change.name} is in use: deactivate and clean up the node first"
                return SetParametersResult(successful=False, reason=reason)
        return SetParametersResult(successful=True)
