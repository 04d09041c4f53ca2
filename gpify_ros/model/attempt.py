"""Gives exactly one result for a camera message, whatever goes wrong."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpify_ros.gate.sources import conflict_message
from gpify_ros.images.pixels import BadImageError
from gpify_ros.model.model import Model
from gpify_ros.model.result import Result, Status


class Attempt(NamedTuple):
    result: Result
    rgb: np.ndarray | None
    cause: str
    """Why there is no label. Empty if there is one."""


def attempt(
    model: Model, decode: Callable[[int | None], np.ndarray], conflict: str = ""
) -> Attempt:
    """A frame from a topic that has a `conflict` is not judged."""
    if conflict:
        return Attempt(model.failure(Status.CONFLICT), None, conflict_message(conflict))
    rgb = None
    try:
        result = model(rgb := decode(model.manifest.preprocessing.enough))
    except BadImageError as error:
        return bad_image(model, error)
    except Exception as error:
        cause = f"Inference failed: {error!r:.300}"
        return Attempt(model.failure(Status.INFERENCE_ERROR), rgb, cause)
    return Attempt(result, rgb, "Inference failed: the network gave NaN" * (result.class_id < 0))


def bad_image(model: Model, error: BadImageError) -> Attempt:
    return Attempt(model.failure(Status.BAD_IMAGE), None, f"Bad image: {error}")
