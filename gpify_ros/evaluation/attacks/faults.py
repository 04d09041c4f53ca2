"""What goes wrong with a camera, at strengths from 0 to 1. Sizes follow the frame's own."""

from collections.abc import Callable

import cv2
import numpy as np

STRENGTHS = {"mild": 0.25, "medium": 0.5, "severe": 1.0}
Fault = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


def blur(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(rgb, (0, 0), 0.04 * strength * min(rgb.shape[:2]))


def motion(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    length = 1 + round(0.2 * strength * min(rgb.shape[:2]))
    return cv2.blur(rgb, (length, 1) if random.random() < 0.5 else (1, length))


def darkness(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Down to six stops, over a sensor's own noise."""
    return _bytes(rgb / 64**strength + random.normal(0, 1.5, rgb.shape))


def glare(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    down, across = np.ogrid[0 : 1 : rgb.shape[0] * 1j, 0 : 1 : rgb.shape[1] * 1j]
    away = (down - random.uniform(0.2, 0.8)) ** 2 + (across - random.uniform(0.2, 0.8)) ** 2
    return _bytes(rgb + 400 * np.exp(-away / (0.5 * strength) ** 2)[..., None])


def noise(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return _bytes(rgb + random.normal(0, 80 * strength, rgb.shape))


def jpeg(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    quality = [cv2.IMWRITE_JPEG_QUALITY, round(50 / 25**strength)]
    packed = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), quality)[1]
    return cv2.cvtColor(np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


def covered_lens(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Something dark and out of focus, over up to 80% of the frame from one side."""
    axis = int(random.integers(2))
    position = np.linspace(0, 1, rgb.shape[axis])[:: random.choice((-1, 1))]
    light = np.clip((position - 0.8 * strength) / 0.1 + 0.5, 0.03, 1)
    return _bytes(rgb * np.expand_dims(light, (1 - axis, 2)))


def _bytes(levels: np.ndarray) -> np.ndarray:
    return np.asarray(levels.round().clip(0, 255), np.uint8)


FAULTS: dict[str, Fault] = {
    fault.__name__.replace("_", " "): fault
    for fault in (blur, motion, darkness, glare, noise, jpeg, covered_lens)
}
