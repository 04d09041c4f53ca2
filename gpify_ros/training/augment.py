"""Copies of a photo as the camera might have seen it a moment later."""

import cv2
import numpy as np


def augmented(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Closer, a little turned, and in other light.

    Never mirrored or recoloured: left and right, or red and green, may be the classes.
    """
    size = np.array(rgb.shape[1::-1])
    aspect = np.exp(random.uniform(-0.15, 0.15))
    shown = np.minimum(np.sqrt(random.uniform(0.5, 1)) * np.array([aspect, 1 / aspect]), 1)
    centre = size * (0.5 + random.uniform(-0.5, 0.5, 2) * (1 - shown))
    linear = cv2.getRotationMatrix2D((0, 0), random.uniform(-12, 12), 1)[:, :2] * shown
    view = cv2.warpAffine(
        rgb,
        np.c_[linear, centre - linear @ (size / 2)],
        size.tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT_101,
    )
    contrast, brightness, grey = random.uniform(0.8, 1.2), random.uniform(0.75, 1.25), view.mean()
    levels = ((np.arange(256) - grey) * contrast + grey) * brightness
    return cv2.LUT(view, levels.clip(0, 255).astype(np.uint8))
