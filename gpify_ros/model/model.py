"""A trained model, ready to judge frames."""

from os import PathLike
from pathlib import Path

import numpy as np
import safetensors.torch
from torch import Tensor

from gpify_ros.confidence.paper import PaperGPify
from gpify_ros.confidence.scorer import GPify
from gpify_ros.confidence.scores import Scorer
from gpify_ros.errors import InputError
from gpify_ros.images.pixels import check_size
from gpify_ros.model.backbone import empty_backbone
from gpify_ros.model.close_call import CloseCall
from gpify_ros.model.devices import choose_device
from gpify_ros.model.folder import StoredModel, read_model
from gpify_ros.model.manifest import Manifest
from gpify_ros.model.probes import Probes
from gpify_ros.model.readout import Readout
from gpify_ros.model.result import Result, Roi, Status, judge
from gpify_ros.model.runtimes.choice import choose_runtime

_RUNNING_PARTS = ("backbone", "scorer", "probes")
_NOWHERE = Roi()


class Model:
    """Call it with an `H x W x 3` uint8 RGB array. It may be called from several threads."""

    def __init__(self, stored: StoredModel, device: str, fast: bool, bulk: bool) -> None:
        self.manifest = manifest = stored.manifest
        self.model_id = stored.model_id
        self.classes = manifest.classes
        self.threshold = manifest.threshold
        self.device, self.device_reason = choose_device(device)
        self.backbone = empty_backbone(manifest.backbone, manifest.preprocessing)
        tensors = {part: safetensors.torch.load(stored.parts[part]) for part in _RUNNING_PARTS}
        self.scorer = _scorer(manifest, tensors["scorer"])
        try:
            self.backbone.network.load_state_dict(tensors["backbone"])
        except RuntimeError as error:
            raise InputError(
                f"this timm builds {manifest.backbone.name} differently from the one that trained "
                f"the model: install timm=={manifest.libraries['timm']}"
            ) from error
        self._readout = Readout(self.scorer)
        unpack = self._readout.unpack
        probes = Probes(**tensors["probes"])
        # The paper's flow on raw features magnifies rounding too much for reduced precision.
        is_close = CloseCall(self.scorer) if isinstance(self.scorer, GPify) else None
        self.runtime = choose_runtime(
            self.backbone,
            self._readout,
            self.device,
            fault=lambda runtime: probes.fault(runtime, self._readout),
            close_call=lambda row: not is_close or is_close(unpack(row), self.threshold),
            reduced=is_close is not None,
            fast=fast,
            bulk=bulk,
        )

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        device: str = "auto",
        *,
        fast: bool = True,
        bulk: bool = False,
    ) -> "Model":
        """Load, check and warm up a model folder.

        `fast=False` keeps to eager float32. `bulk=True` trades the time for one frame for the
        time for many, which `runtime.workers` threads should then feed.
        """
        return cls(read_model(Path(folder).expanduser()), device, fast, bulk)

    def __call__(self, rgb: np.ndarray) -> Result:
        return self.examine(rgb)[0]

    def examine(self, rgb: np.ndarray) -> tuple[Result, np.ndarray]:
        """The result, and the features that it rests on."""
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
            raise InputError(f"the frame is {rgb.dtype} {rgb.shape}: give H x W x 3 uint8 RGB")
        height, width, _ = rgb.shape
        check_size(width, height)
        region = self.manifest.preprocessing.region
        left, top, columns, rows = region.box(width, height)
        return self.examine_region(region.crop(rgb), Roi(left, top, rows, columns))

    def examine_region(self, rgb: np.ndarray, roi: Roi = _NOWHERE) -> tuple[Result, np.ndarray]:
        """The same, for pixels that are already cut to the model's region."""
        threshold = self.threshold
        # torch.from_numpy needs both, and a frame that has them is not copied.
        values = self.runtime(np.require(rgb, requirements=("C", "W")))
        row = self._readout.unpack(values)
        if not np.isfinite(values).all():
            return self.failure(Status.INFERENCE_ERROR), row.features
        pr = row.in_distribution_probability
        result = Result(
            status=judge(row.confidence, row.softmax_probability, pr, threshold),
            threshold=threshold,
            model_id=self.model_id,
            class_id=int(row.class_id),
            label=self.classes[int(row.class_id)],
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


def _scorer(manifest: Manifest, weights: dict[str, Tensor]) -> Scorer:
    widths, classes = manifest.feature_widths, len(manifest.classes)
    scorer: Scorer
    if manifest.reference:
        flow_photos = len(weights["reference_train"])
        scorer = PaperGPify(sum(widths), classes, flow_photos, manifest.reference)
    else:
        scorer = GPify(widths, classes)
    scorer.load_state_dict(weights)
    scorer.threshold, scorer.evidence = manifest.threshold, manifest.evidence
    return scorer.requires_grad_(False)
