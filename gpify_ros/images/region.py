"""The part of a frame that a model judges."""

import re
from dataclasses import dataclass

import numpy as np

from gpify_ros.errors import InputError

_FORM = "give LEFT,TOP,WIDTH,HEIGHT as shares of the frame, such as 0.25,0.5,0.5,0.5, or in pixels"


@dataclass(frozen=True)
class Region:
    """In shares of the frame's width and height, so that it holds at any resolution."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0

    def __post_init__(self) -> None:
        for start, size in ((self.left, self.width), (self.top, self.height)):
            if not 0 <= start < start + size <= 1 + 1e-9:
                raise InputError(f"the region is empty or reaches outside the frame: {_FORM}")

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, width and height in pixels. It always holds at least one."""
        left, columns = _span(self.left, self.width, width)
        top, rows = _span(self.top, self.height, height)
        return left, top, columns, rows

    def crop(self, rgb: np.ndarray) -> np.ndarray:
        left, top, width, height = self.box(rgb.shape[1], rgb.shape[0])
        return rgb[top : top + height, left : left + width]


def _span(start: float, size: float, pixels: int) -> tuple[int, int]:
    first = min(round(start * pixels), pixels - 1)
    return first, max(1, min(round((start + size) * pixels), pixels) - first)


def parse_box(text: str) -> tuple[float, ...]:
    """Four numbers: shares of the frame, or whole pixels if any is over 1."""
    try:
        box = tuple(map(float, re.split(r"[,\s]+", text.strip())))
    except ValueError:
        box = ()
    if len(box) != 4 or (max(box) > 1 and not all(each.is_integer() for each in box)):
        raise InputError(f"--roi is {text!r}: {_FORM}")
    return box
