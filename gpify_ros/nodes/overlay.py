"""Draws a verdict on its frame."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpify_ros.images.pixels import full_size
from gpify_ros.model.result import Result, Status

MAX_SIDE = 1280
COLOURS = {Status.ACCEPTED: (0, 158, 115), Status.AMBIGUOUS: (230, 159, 0)}
DECLINED = (213, 60, 0)


def draw_verdict(rgb: np.ndarray, result: Result) -> np.ndarray:
    """A copy, at most `MAX_SIDE` a side, with the judged region boxed in the status's colour."""
    width, height = full_size(rgb)
    scale = min(1, MAX_SIDE / max(height, width))
    size = max(1, round(scale * width)), max(1, round(scale * height))
    picture = Image.fromarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA))
    pen, colour = ImageDraw.Draw(picture), COLOURS.get(result.status, DECLINED)
    unit, roi = max(10, size[0] // 28), result.roi
    left, top = scale * roi.x_offset, scale * roi.y_offset
    right, bottom = (max(0, scale * side - 1) for side in (roi.width, roi.height))
    pen.rectangle((left, top, left + right, top + bottom), outline=colour, width=unit // 4)
    text = result.status.name
    if result.class_id >= 0:
        text += (
            f"  {result.label}\nconfidence {result.confidence:.2f}, needs {result.threshold:.2f}  "
            f"softmax {result.softmax_probability:.2f}  Pr {result.in_distribution_probability:.2f}"
        )
    font, corner = ImageFont.load_default(unit), (unit // 2, unit // 4)
    pen.rectangle((0, 0, size[0], pen.textbbox(corner, text, font)[3] + unit // 3), colour)
    pen.text(corner, text, "white", font)
    return np.asarray(picture)
