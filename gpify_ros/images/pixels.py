"""What every source of images shares."""

import cv2
import numpy as np

from gpify_ros.errors import InputError

MAX_PIXELS = 80_000_000
TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels"


class BadImageError(InputError):
    """An image that cannot be turned into a picture."""


class DepthImageError(BadImageError):
    """Distances, which are no picture however well they decode."""


class Reduced(np.ndarray):
    """A picture that was decoded at a half, a quarter or an eighth of its sides."""

    full_size: tuple[int, int]


def full_size(rgb: np.ndarray) -> tuple[int, int]:
    """The width and height that the camera gave."""
    return getattr(rgb, "full_size", (rgb.shape[1], rgb.shape[0]))


def check_size(width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise BadImageError(f"the image is empty ({width} x {height})")
    if width * height > MAX_PIXELS:
        raise BadImageError(f"{width} x {height} is {TOO_LARGE}")


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale 16-bit values as cv_bridge does."""
    if pixels.dtype == np.uint8:
        return pixels
    return cv2.convertScaleAbs(pixels.astype(np.uint16), alpha=255 / 65535)
