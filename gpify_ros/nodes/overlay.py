"""Shows people what the classifier saw: draws the verdict on a frame, and saves declined ones."""

import secrets
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpify_ros.decision import Result, Status
from gpify_ros.destination import check_writable, write_new
from gpify_ros.images.decode import encode_jpeg, full_size

MAX_SIDE = 1280
COLOURS = {Status.ACCEPTED: (0, 158, 115), Status.AMBIGUOUS: (230, 159, 0)}
DECLINED = (213, 60, 0)

_RECOUNT_SECONDS = 10.0


def draw_verdict(rgb: np.ndarray, result: Result) -> np.ndarray:
    """A copy, at most `MAX_SIDE` a side, with its region boxed in the status's colour."""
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


class DeclinedFrames:
    """It never deletes. When the folder is full it stops, until someone makes room."""

    def __init__(self, folder: Path, limit_mb: float) -> None:
        check_writable(folder)
        self._folder, self._limit = folder, limit_mb * 1e6
        self._used, self._recount_at = 0, 0.0
        self.problem = ""

    def save(self, rgb: np.ndarray, result: Result) -> None:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}.jpg"
        path = self._folder / result.status.name.lower() / name
        try:
            jpeg = encode_jpeg(rgb)
            if self._bytes_used() + len(jpeg) > self._limit:
                self.problem = f"{self._folder} is full: move its frames, or raise save_limit_mb"
                return
            write_new(path, jpeg)
            self._used += len(jpeg)
            self.problem = ""
        except OSError as error:
            self.problem = f"Cannot save frames in {self._folder}: {error.strerror or error}"

    def _bytes_used(self) -> int:
        if time.monotonic() >= self._recount_at:
            self._used = sum(p.stat().st_size for p in self._folder.rglob("*") if p.is_file())
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        return self._used
