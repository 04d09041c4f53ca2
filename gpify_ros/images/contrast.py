"""Tells a picture of something from a blank one."""

import cv2
import numpy as np


def contrast(rgb: np.ndarray) -> float:
    """The spread of 16 x 16 cells, in grey levels. Each cell's mean evens out a sensor's noise."""
    samples = cv2.resize(rgb, (64, 64), interpolation=cv2.INTER_NEAREST)
    cells = cv2.resize(samples, (16, 16), interpolation=cv2.INTER_AREA)
    return float(cv2.meanStdDev(cells)[1].max())
