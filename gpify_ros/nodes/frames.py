"""Makes ROS's image messages from arrays."""

import numpy as np
from sensor_msgs.msg import Image


def image_message(pixels: np.ndarray, encoding: str = "rgb8") -> Image:
    height, width = pixels.shape[:2]
    image = Image(height=height, width=width, encoding=encoding, step=pixels[0].nbytes)
    image.data.frombytes(pixels.tobytes())
    return image
