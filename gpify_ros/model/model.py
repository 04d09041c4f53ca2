"""A trained model: frames in, results out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gpify_ros.confidence.scorer import MixtureScorer, PaperScorer, RoundingSlack, Scorer
from gpify_ros.decision import Result, Roi, Status
from gpify_ros.errors import BadImageError, InputError
from gpify_ros.images.decode import UNPARSABLE, check_size, decode_message
from gpify_ros.images.photos import read_photo
from gpify_ros.images.preprocessing import ImageBatch, contrast, crop_box, crop_frame
from gpify_ros.model.backbone import Backbone, Weights
from gpify_ros.model.store import StoredModel, read_model
from gpify_ros.parallel import ProgressCallback, threaded_map, tracked
from gpify_ros.runtimes.devices import run_on_device
from gpify_ros.runtimes.runtime import Outputs, Runtime, RuntimeOptions
from gpify_ros.runtimes.select import Selection, compiled_runtime, select_runtime
from gpify_ros.runtimes.validation import Probes

PHOTOS_AT_ONCE = 256
_SCALARS = ("confidence", "softmax_probability", "in_distribution_probability", "log_likelihood")


class FrameOutcome(NamedTuple):
    result: Result
    rgb: np.ndarray | None
    cause: str
    """Why there is no label. Empty if there is one."""


class Model:
    """Call it with an `H x W x 3` uint8 RGB array. It may be called from several threads."""

    def __init__(
        self, stored: StoredModel, device: str, fast: bool, bulk: bool, threads: int = 0
    ) -> None:
        self.manifest = manifest = stored.manifest
        self.model_id, self.classes = stored.model_id, manifest.classes
        self.rule = manifest.decision_rule()
        """It holds the threshold in force."""
        if threads:
            torch.set_num_threads(threads)
            cv2.setNumThreads(threads)
        stored_backbone = stored.parts["backbone"], stored.digests["backbone"]
        self._weights = Weights(manifest.backbone, manifest.preprocessing, *stored_backbone)
        state = safetensors.torch.load(stored.parts["scorer"])
        self.scorer: Scorer = (
            PaperScorer.restored(manifest.reference, state)
            if manifest.reference
            else MixtureScorer.restored(manifest.feature_widths, state)
        )
        self._probes = Probes(**safetensors.torch.load(stored.parts["probes"]))
        self._slack = self.scorer.rounding_slack(self._probes.borderlines)
        options = RuntimeOptions(fast, bulk, self._slack is not None, threads)

        def start(chosen: torch.device, reason: str) -> tuple[torch.device, str, Selection]:
            given = self._weights, self.scorer, chosen, options, self._validate
            return chosen, reason, select_runtime(*given)

        self.device, self.device_reason, selection = run_on_device(device, start)
        self.runtime, self.float32_fallback = selection

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        device: str = "auto",
        *,
        fast: bool = True,
        bulk: bool = False,
        threads: int = 0,
    ) -> "Model":
        """Load, check and warm up a model folder.

        `fast=False` keeps to eager float32. `bulk=True` trades the time for one frame for the
        time for many, which `runtime.workers` threads should then feed. `threads` limits the cores
        that a frame takes, and holds for torch and OpenCV in the whole process.
        """
        if threads < 0:
            raise InputError(f"threads is {threads}: give a number of cores, or 0 for all")
        return cls(read_model(Path(folder).expanduser()), device, fast, bulk, threads)

    @property
    def backbone(self) -> Backbone:
        return self._weights.backbone

    @property
    def threshold(self) -> float:
        return self.rule.threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        self.set_threshold(threshold)

    def set_threshold(self, threshold: float | None) -> None:
        """None restores the model's own. The risk of a lower one is unknown."""
        # float32, because that is what the message carries.
        wanted = float(np.float32(self.manifest.threshold if threshold is None else threshold))
        if not wanted > np.float32(1 / len(self.classes)):
            raise InputError(
                f"threshold is {threshold}, which would accept every frame: give more than "
                f"1/{len(self.classes)}, the confidence of a wholly unfamiliar one"
            )
        self.rule = replace(self.rule, threshold=wanted)

    def compile(self) -> None:
        """On a GPU, spend up to a minute on faster kernels. Frames of every model on one wait."""
        self.runtime = compiled_runtime(self.runtime, self._validate)

    def __call__(self, rgb: np.ndarray) -> Result:
        return self.predict(rgb)[0]

    def predict(self, rgb: np.ndarray, boxes: ArrayLike | None = None) -> list[Result]:
        """A result for each `(left, top, right, bottom)` in pixels, or one for the whole frame.

        A box is clipped to the frame. One that is then empty, or is not finite, is a bad image.
        """
        rgb, preprocessing = _checked_frame(rgb), self.manifest.preprocessing
        if boxes is None:
            return self.predict_crops([crop_frame(rgb, preprocessing)])[0]
        crops = [crop_box(rgb, box, preprocessing) for box in _checked_boxes(boxes)]
        usable = [crop for crop in crops if crop]
        results = iter(self.predict_crops(usable)[0] if usable else ())
        return [next(results) if crop else self.failure(Status.BAD_IMAGE) for crop in crops]

    def predict_crops(
        self, crops: Sequence[tuple[np.ndarray, Roi]]
    ) -> tuple[list[Result], np.ndarray]:
        """The results for crops and their places, and the features that those rest on."""
        rule, images = self.rule, ImageBatch([pixels for pixels, _ in crops], self._weights.size)
        outputs = self.runtime(images)
        if self.float32_fallback and self._slack:
            near = near_threshold(outputs, rule.threshold, self._slack)
            if near.any():
                for name, values in self.float32_fallback(images.resized(near)).items():
                    outputs[name][near] = values
        columns = [values.reshape(len(crops), -1) for values in outputs.values()]
        finite = np.isfinite(np.hstack(columns)).all(1)
        # Where a value is NaN, the class is arbitrary and may be out of range.
        outputs["class_id"] = np.where(finite, outputs["class_id"], 0).astype(int)
        statuses = rule.decide(outputs, [contrast(pixels) for pixels in images.crops])
        results = [
            Result(
                Status(statuses[index]),
                rule.threshold,
                self.model_id,
                class_id,
                self.classes[class_id],
                **{name: float(outputs[name][index]) for name in _SCALARS},
                class_confidences=tuple(outputs["class_confidences"][index].tolist()),
                roi=crops[index][1],
            )
            if finite[index]
            else self.failure(Status.INFERENCE_ERROR)
            for index, class_id in enumerate(outputs["class_id"].tolist())
        ]
        return results, outputs["features"]

    def predict_message(self, message: Any, topic: str, conflict: str = "") -> FrameOutcome:
        """Exactly one result for a camera message, whatever goes wrong.

        `message` is None if it could not be parsed. One from a topic with a `conflict` is declined.
        """
        if conflict:
            way_out = "Give each camera or crop a topic of its own"
            cause = f"Conflict on the image topic: {conflict}. {way_out}"
            return FrameOutcome(self.failure(Status.CONFLICT), None, cause)
        rgb = None
        try:
            if message is None:
                raise BadImageError(UNPARSABLE)
            rgb = decode_message(message, self.manifest.preprocessing.min_decode_size, topic)
            result = self(rgb)
        except BadImageError as error:
            return FrameOutcome(self.failure(Status.BAD_IMAGE), None, f"Bad image: {error}")
        except Exception as error:
            cause = f"Inference failed: {error!r:.300}"
            return FrameOutcome(self.failure(Status.INFERENCE_ERROR), rgb, cause)
        cause = "Inference failed: the network gave NaN" if result.class_id < 0 else ""
        return FrameOutcome(result, rgb, cause)

    def failure(self, status: Status) -> Result:
        """The result for a frame that could not be classified."""
        return Result(status, self.threshold, self.model_id)

    def _validate(self, runtime: Runtime) -> str | None:
        return self._probes.fault(runtime, self.scorer, self._weights.size)


def near_threshold(outputs: Outputs, threshold: float, slack: RoundingSlack) -> np.ndarray:
    """Marks the images whose label or status rounding in the backbone could have changed."""
    softmax, pr = outputs["softmax_probability"], outputs["in_distribution_probability"]
    softmax_slack, pr_slack = slack.softmax * softmax * (1 - softmax), slack.pr * pr * (1 - pr)
    return np.asarray(
        (outputs["margin"] < slack.softmax)
        | (np.abs(outputs["confidence"] - threshold) < softmax_slack + pr_slack)
        | (np.abs(pr - 0.5) < pr_slack)
        | ((pr > 0.5) & (np.abs(softmax - threshold) < softmax_slack))
    )


def predict_photos(
    model: Model, paths: Sequence[Path], report: ProgressCallback
) -> Iterator[tuple[tuple[Result, ...], Tensor]]:
    """Batches of results and features, from the runtime that the node uses."""
    preprocessing = model.manifest.preprocessing

    def predict(path: Path) -> tuple[Result, np.ndarray]:
        crop = crop_frame(read_photo(path, preprocessing.min_decode_size), preprocessing)
        (result,), (features,) = model.predict_crops([crop])
        if result.status == Status.INFERENCE_ERROR:
            raise InputError(f"the model gives NaN for {path}: remove the photo, or train again")
        return result, features

    pending = threaded_map(predict, paths, model.runtime.workers)
    predicted = tracked(pending, len(paths), "Classifying photos", report)
    while batch := list(islice(predicted, PHOTOS_AT_ONCE)):
        results, features = zip(*batch, strict=True)
        yield results, torch.from_numpy(np.stack(features))


def _checked_frame(rgb: np.ndarray) -> np.ndarray:
    rgb = np.asanyarray(rgb)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise InputError(f"the frame is {rgb.dtype} {rgb.shape}: give H x W x 3 uint8 RGB")
    check_size(rgb.shape[1], rgb.shape[0])
    return rgb


def _checked_boxes(boxes: Any) -> np.ndarray:
    refusal = InputError("boxes must be rows of four numbers: left, top, right and bottom")
    try:
        rows = np.array(boxes.tolist() if isinstance(boxes, Tensor) else list(boxes), float)
    except (TypeError, ValueError) as error:
        raise refusal from error
    if len(rows) and rows.shape[1:] != (4,):
        raise refusal
    return rows
