"""Between ROS's image messages and RGB arrays."""

from typing import Any

import numpy as np
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image

from gpify_ros.images.pixels import BadImageError


def parse(serialised: bytes, message_type: Any) -> Any:
    try:
        return deserialize_message(serialised, message_type)
    except Exception as error:  # Each middleware has its own.
        raise BadImageError(f"the message cannot be deserialised ({error})") from error


def image_message(pixels: np.ndarray, encoding: str = "rgb8") -> Image:
    height, width = pixels.shape[:2]
    image = Image(height=height, width=width, encoding=encoding, step=pixels[0].nbytes)
    image.data.frombytes(pixels.tobytes())
    return image
