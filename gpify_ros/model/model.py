"""A trained model, ready to judge frames."""

from os import PathLike
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from gpify_ros.confidence.grain import Grain
from gpify_ros.confidence.paper import PaperGPify
from gpify_ros.confidence.scorer import GPify
from gpify_ros.confidence.scores import Scorer
from gpify_ros.errors import InputError
from gpify_ros.images.contrast import contrast
from gpify_ros.images.pixels import check_size
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.close_call import CloseCall
from gpify_ros.model.devices import run_on_device
from gpify_ros.model.folder import StoredModel, read_model
from gpify_ros.model.framing import framed
from gpify_ros.model.manifest import Manifest
from gpify_ros.model.probes import Probes
from gpify_ros.model.readout import Readout
from gpify_ros.model.result import Result, Roi, Status, decide
from gpify_ros.model.runtimes.choice import choose_runtime, compiled_runtime
from gpify_ros.model.runtimes.runtime import Runtime, Wishes
from gpify_ros.model.weights import Weights
from gpify_ros.status import is_reserved

_NOWHERE = Roi()


class Model:
    """Call it with an `H x W x 3` uint8 RGB array. It may be called from several threads."""

    def __init__(
        self, stored: StoredModel, device: str, fast: bool, bulk: bool, threads: int = 0
    ) -> None:
        self.manifest = manifest = stored.manifest
        self.model_id = stored.model_id
        self.classes = manifest.classes
        self.threshold = manifest.threshold
        if threads:
            torch.set_num_threads(threads)
            cv2.setNumThreads(threads)
        stored_backbone = stored.parts["backbone"], stored.digests["backbone"]
        self._weights = Weights(manifest.backbone, manifest.preprocessing, *stored_backbone)
        self.scorer = _scorer(manifest, safetensors.torch.load(stored.parts["scorer"]))
        self._readout = readout = Readout(self.scorer)
        self._probes = Probes(**safetensors.torch.load(stored.parts["probes"]))
        # The paper's flow on raw features magnifies rounding too much for reduced precision.
        is_close = None
        if isinstance(self.scorer, GPify):
            is_close = CloseCall(self.scorer, self._probes.borderlines)
        self._wishes = Wishes(fast, bulk, is_close is not None, threads)

        def close_call(row: np.ndarray) -> bool:
            return not is_close or is_close(readout.unpack(row), self.threshold)

        def start(chosen: torch.device, reason: str) -> tuple[torch.device, str, Runtime]:
            parts = self._weights, readout, chosen, self._wishes
            return chosen, reason, choose_runtime(*parts, fault=self._fault, close_call=close_call)

        self.device, self.device_reason, self.runtime = run_on_device(device, start)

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

    def compile(self) -> None:
        """On a GPU, spend up to a minute on faster kernels. Frames of every model on one wait."""
        done = self.runtime.name.endswith("compiled")
        if self.device.type == "cuda" and self._wishes.fast and not done:
            self.runtime = compiled_runtime(
                self.runtime, self._weights, self._readout, self.device, self._fault
            )

    def __call__(self, rgb: np.ndarray) -> Result:
        return self.examine(rgb)[0]

    def examine(self, rgb: np.ndarray) -> tuple[Result, np.ndarray]:
        """The result, and the features that it rests on."""
        rgb = np.asanyarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
            raise InputError(f"the frame is {rgb.dtype} {rgb.shape}: give H x W x 3 uint8 RGB")
        check_size(rgb.shape[1], rgb.shape[0])
        return self.examine_framed(*framed(rgb, self.manifest.preprocessing))

    def examine_framed(self, rgb: np.ndarray, roi: Roi = _NOWHERE) -> tuple[Result, np.ndarray]:
        """The same, for pixels that are already cut to what the model judges."""
        threshold = self.threshold
        values = self.runtime(rgb)
        row = self._readout.unpack(values)
        if not np.isfinite(values).all():
            return self.failure(Status.INFERENCE_ERROR), row.features
        class_id, pr = int(row.class_id), row.in_distribution_probability
        veto = self._veto(rgb, class_id)
        result = Result(
            status=decide(row.confidence, row.softmax_probability, pr, threshold, veto),
            threshold=threshold,
            model_id=self.model_id,
            class_id=class_id,
            label=self.classes[class_id],
            confidence=row.confidence,
            softmax_probability=row.softmax_probability,
            in_distribution_probability=pr,
            log_likelihood=row.log_likelihood,
            class_confidences=tuple(row.class_confidences.tolist()),
            roi=roi,
        )
        return result, row.features

    def set_threshold(self, threshold: float | None) -> None:
        """None restores the model's own. The risk of a lower one is unknown."""
        # float32, because that is what the message carries.
        wanted = float(np.float32(self.manifest.threshold if threshold is None else threshold))
        if not wanted > np.float32(1 / len(self.classes)):
            raise InputError(
                f"threshold is {threshold}, which would accept every frame: give more than "
                f"1/{len(self.classes)}, the confidence of a wholly unfamiliar one"
            )
        self.threshold = self.scorer.threshold = wanted

    def failure(self, status: Status) -> Result:
        """The result for a frame that could not be judged."""
        return Result(status, self.threshold, self.model_id)

    def _veto(self, rgb: np.ndarray, class_id: int) -> Status | None:
        least = self.manifest.least_contrasts
        if least and contrast(rgb) < least[class_id]:
            return Status.BLANK
        if is_reserved(self.classes[class_id]):
            return Status.UNKNOWN_CLASS
        return None if self.manifest.photos_per_class[class_id] else Status.UNTRAINED_CLASS

    def _fault(self, runtime: Runtime) -> str | None:
        return self._probes.fault(runtime, self._readout, self.manifest.preprocessing.size)


def _scorer(manifest: Manifest, weights: dict[str, Tensor]) -> Scorer:
    widths, classes = manifest.feature_widths, len(manifest.classes)
    scorer: Scorer
    if manifest.reference:
        flow_photos = len(weights["reference_train"])
        scorer = PaperGPify(sum(widths), classes, flow_photos, manifest.reference)
    else:
        scorer = GPify(widths, classes)
        scorer.head = nn.Linear(widths[-1], classes) if manifest.own_head else None
        scorer.grain = Grain() if "grain.filters" in weights else None
    scorer.load_state_dict(weights)
    scorer.threshold, scorer.evidence = manifest.threshold, manifest.evidence
    return scorer.requires_grad_(False)
