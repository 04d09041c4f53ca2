"""What every source of images shares."""

import cv2
import numpy as np

from gpify_ros.errors import InputError

MAX_PIXELS = 80_000_000
TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
# 4095 of 65535 is grey level 16, and JPEG adds a few.
_TOP_OF_12_BITS = 20
# Hot pixels, and the counters that some cameras write into a frame's first pixels.
_STRAY_SHARE = 0.002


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


def to_8_bits(pixels: np.ndarray, bits: int = 16) -> np.ndarray:
    """Scale 16-bit values as cv_bridge does."""
    if pixels.dtype == np.uint8:
        return pixels
    return cv2.convertScaleAbs(pixels.astype(np.uint16), alpha=255 / (2**bits - 1))


def check_range(rgb: np.ndarray) -> None:
    """For a picture that had 16 bits. Brightening it would be a guess at its bits, or at depth."""
    rows = rgb[::4]
    if np.count_nonzero(rows > _TOP_OF_12_BITS) <= _STRAY_SHARE * rows.size:
        raise BadImageError(
            "its values fill only the bottom of their 16 bits, as those of a 10-bit or 12-bit "
            "sensor, a depth map or a dark scene do: use 8 bits, or scale them to the whole range"
        )
