"""Reads a serialised image message without ROS, and without copying its pixels."""

from functools import cache
from typing import Any

from rosbags.typesys import Stores, get_typestore

from gpify_ros.images.pixels import BadImageError

RAW, COMPRESSED = IMAGE_KINDS = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
# Both types are the same in every distribution, so no bag need define them.
_types = cache(get_typestore)


def parse_message(payload: bytes, kind: str, ros1: bool = False) -> Any:
    try:
        if ros1:
            return _types(Stores.ROS1_NOETIC).deserialize_ros1(memoryview(payload), kind)
        return _parse_cdr(memoryview(payload), kind)
    except Exception as error:  # rosbags raises whatever its generated code runs into.
        raise BadImageError("the message cannot be deserialised") from error


def _parse_cdr(payload: memoryview, kind: str) -> Any:
    """rclpy ignores what follows a message. rosbags' `deserialize_cdr` allows only 3 bytes."""
    store = _types(Stores.ROS2_HUMBLE)
    definition = store.get_msgdef(kind)
    parsers = {b"\0\0": definition.deserialize_cdr_be, b"\0\1": definition.deserialize_cdr_le}
    return parsers[bytes(payload[:2])](payload[4:], 0, definition.cls, store)[0]


def prepare_parser(kind: str) -> None:
    """rosbags writes a type's parser on first use, which a first frame should not wait for."""
    _types(Stores.ROS2_HUMBLE).get_msgdef(kind)
