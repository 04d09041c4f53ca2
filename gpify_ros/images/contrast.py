"""Tells a picture of something from a blank one."""

import cv2
import numpy as np


def contrast(rgb: np.ndarray) -> float:
    """The spread of 16 x 16 cells, in grey levels. Each cell's mean evens out a sensor's noise."""
    rows, columns = (np.arange(64) * side // 64 for side in rgb.shape[:2])
    cells = cv2.resize(rgb[rows[:, None], columns], (16, 16), interpolation=cv2.INTER_AREA)
    return float(cv2.meanStdDev(cells)[1].max())
