"""Declares a node's settings as ROS parameters, and checks every change."""

import sys
from collections.abc import Callable
from typing import Any, Generic

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from gpify_ros.errors import InputError
from gpify_ros.parameter_files import argument_entries, written_values
from gpify_ros.settings import NAMES, Chosen, checked


class Parameters(Generic[Chosen]):
    def __init__(self, node: Node, kind: type[Chosen], on_change: Callable[[Chosen], None]) -> None:
        """`on_change` applies new settings, or refuses them with an `InputError`."""
        self._kind, self._on_change = kind, on_change
        # rclpy has no public list of what it was given, and drops what is not declared.
        given = {name: each.value for name, each in node._parameter_overrides.items()}
        entries, name = argument_entries(sys.argv), node.get_fully_qualified_name()
        for setting, value in written_values(entries, kind, name).items():
            # Of several values, ROS may take any. Distributions also differ in their wildcards.
            rivals = sum(each.name == setting and each.reaches(name) for each in entries)
            if rivals > 1 or setting not in given:
                given[setting] = value
        self.current = checked(kind, given)
        if strays := [name for name in given if name not in NAMES and not node.has_parameter(name)]:
            node.get_logger().warning(f"These are left to other nodes: {', '.join(strays)}.")
        for name, value in self.current.model_dump(mode="json").items():
            # Dynamic typing lets `timeout: 1` stand for 1.0. The settings check the type.
            text = kind.model_fields[name].description
            descriptor = ParameterDescriptor(description=text, dynamic_typing=True)
            node.declare_parameter(name, value, descriptor, ignore_override=True)
        node.add_on_set_parameters_callback(self._change)

    def _change(self, changes: list[Parameter]) -> Any:
        values = self.current.model_dump() | {each.name: each.value for each in changes}
        try:
            if (settings := checked(self._kind, values)) != self.current:
                self._on_change(settings)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.current = settings
        return SetParametersResult(successful=True)
