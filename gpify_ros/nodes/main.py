"""Runs the classifier node until it is told to stop."""

import sys

import rclpy
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from gpify_ros.errors import InputError
from gpify_ros.nodes.classifier import Classifier
from gpify_ros.nodes.parameters import PARAMETERS


def main() -> int:
    if {"-h", "--help"} & set(sys.argv):
        print("gpify-node --ros-args -p model:=MODEL -r image:=TOPIC [-p NAME:=VALUE ...]")
        print(*(f"  {name}: {text}" for name, (_, text) in PARAMETERS.items()), sep="\n")
        return 0
    # Python's own handlers also stop a model that is loading, and leave the context up for the
    # clean-up. They run only between waits, so each wait is short.
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(f"cannot read the ROS arguments or the settings file: {error}") from error
    try:
        node = Classifier()
    except ParameterException as error:
        raise InputError(f"{error.args[0]}: see config/gpify.yaml") from error
    try:
        node.autostart()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        while rclpy.ok():
            executor.spin_once(timeout_sec=0.2)
    except KeyboardInterrupt:
        pass
    finally:
        node.release()
        node.destroy_node()
        rclpy.try_shutdown()
    return 0
