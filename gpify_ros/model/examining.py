"""Runs a model over photo files."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gpify_ros.errors import InputError
from gpify_ros.images.photos import read_photo
from gpify_ros.model.model import Model
from gpify_ros.model.result import Result, Status
from gpify_ros.progress import Report, tracked
from gpify_ros.threads import threaded_map

BATCH = 256


def examine_photos(
    model: Model, paths: Sequence[Path], report: Report
) -> Iterator[tuple[tuple[Result, ...], Tensor]]:
    """Batches of results and features, from the runtime that the node uses."""

    def examine(path: Path) -> tuple[Result, np.ndarray]:
        result, features = model.examine(read_photo(path, model.manifest.preprocessing.enough))
        if result.status == Status.INFERENCE_ERROR:
            raise InputError(f"the model gives NaN for {path}: remove the photo, or train again")
        return result, features

    pending = threaded_map(examine, paths, model.runtime.workers)
    examined = tracked(pending, len(paths), "Judging photos", report)
    while batch := list(islice(examined, BATCH)):
        results, features = zip(*batch, strict=True)
        yield results, torch.from_numpy(np.stack(features))
