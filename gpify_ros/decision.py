"""The verdict on a frame, and the one rule that decides it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike

ACCEPTS_NOTHING = 2.0
"""A threshold that no confidence reaches."""


class Status(IntEnum):
    """As in `ClassificationConfidence`."""

    NO_RESULT = 0
    ACCEPTED = 1
    AMBIGUOUS = 2
    UNFAMILIAR = 3
    BAD_IMAGE = 4
    INFERENCE_ERROR = 5
    BLANK = 6
    UNTRAINED_CLASS = 7
    UNKNOWN_CLASS = 8
    ACCEPTS_NOTHING = 9
    CONFLICT = 10


_SET_BY_THRESHOLD = (Status.ACCEPTED, Status.AMBIGUOUS, Status.UNFAMILIAR, Status.ACCEPTS_NOTHING)
DECLINE_CAUSES = {
    Status.NO_RESULT: "the verdict was not filled in",
    Status.AMBIGUOUS: "the frame could show more than one class",
    Status.UNFAMILIAR: "the frame is not enough like the training photos",
    Status.BAD_IMAGE: "the image could not be decoded",
    Status.INFERENCE_ERROR: "the network failed",
    Status.BLANK: "the frame is blank, so check the lens and the light",
    Status.UNTRAINED_CLASS: "the most likely class had no training photos",
    Status.UNKNOWN_CLASS: "the most likely class stands for unknown or unlabelled things",
    Status.ACCEPTS_NOTHING: "the threshold accepts nothing, so see `gpify info`",
    Status.CONFLICT: "the image topic mixes several cameras or crops",
}

# Other words may not follow, because "unsorted waste" is a real class.
_FILLER = (
    "(?:image|img|photo|picture|frame|object|thing|item|sample|file|data|label|class|classe|"
    "category|copy)s?"
)
_UNKNOWN = "unknowns?|ood|outofdistribution"
# Labelling tools export frames without a tag under these names. The last two are our own.
_UNLABELLED = (
    "(?:un|not|non)(?:label+ed|tagged|classified|categori[sz]ed|sorted|assigned|annotated|defined)|"
    "no(?:label|tag|class|category|annotation)s?|to(?:label|sort|review|belabel+ed)|null|nan|"
    "ignored?|skipped|unfamiliar|ambiguous"
)


def means_unknown(name: str) -> bool:
    """Whether a folder or label stands for things that are in none of the classes."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return "unknown" in words or _reads_as(_UNKNOWN, name)


def means_unlabelled(name: str) -> bool:
    """Whether it stands for frames that nobody has sorted, which may show anything."""
    return _reads_as(_UNLABELLED, name)


def is_reserved(name: str) -> bool:
    return means_unknown(name) or means_unlabelled(name)


def _reads_as(pattern: str, name: str) -> bool:
    letters = re.sub(r"[\W\d_]", "", normalize("NFKC", name).casefold())
    return re.fullmatch(f"(?:{_FILLER})?(?:{pattern})(?:{_FILLER})*", letters) is not None


@dataclass(frozen=True)
class Roi:
    """The part of the frame that was classified, in pixels."""

    x_offset: int = 0
    y_offset: int = 0
    height: int = 0
    width: int = 0


@dataclass(frozen=True)
class Result:
    status: Status
    threshold: float
    model_id: str
    class_id: int = -1
    label: str = ""
    confidence: float = 0.0
    softmax_probability: float = 0.0
    in_distribution_probability: float = 0.0
    log_likelihood: float = 0.0
    class_confidences: tuple[float, ...] = ()
    roi: Roi = Roi()

    @property
    def accepted(self) -> bool:
        return self.status == Status.ACCEPTED

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"status": self.status.name.lower(), "accepted": self.accepted}


@dataclass(frozen=True)
class DecisionRule:
    """Gives each frame its status. The node and every offline figure use this one rule."""

    class_vetoes: np.ndarray
    """For each class, the status that declines it at any threshold, or else 0."""
    least_contrasts: np.ndarray
    """For each class. A frame with less contrast is too blank to show it."""
    threshold: float = ACCEPTS_NOTHING

    @staticmethod
    def for_classes(
        has_photos: ArrayLike,
        names: Sequence[str] = (),
        least_contrasts: Sequence[float] = (),
        threshold: float = ACCEPTS_NOTHING,
    ) -> "DecisionRule":
        vetoes = np.where(has_photos, 0, Status.UNTRAINED_CLASS)
        vetoes[[index for index, name in enumerate(names) if is_reserved(name)]] = (
            Status.UNKNOWN_CLASS
        )
        return DecisionRule(vetoes, np.array(least_contrasts or [0.0] * len(vetoes)), threshold)

    def decide(self, scores: Mapping[str, np.ndarray], contrast: ArrayLike = np.inf) -> np.ndarray:
        """A `Status` for each frame, from arrays that are named as the fields of `Result`."""
        class_id, confidence = scores["class_id"], scores["confidence"]
        veto = self.class_vetoes[class_id]
        # The first that holds decides.
        causes = (
            (~np.isfinite(confidence), Status.INFERENCE_ERROR),
            (np.less(contrast, self.least_contrasts[class_id]), Status.BLANK),
            (veto > 0, veto),
            (confidence >= self.threshold, Status.ACCEPTED),
            (scores["in_distribution_probability"] < 0.5, Status.UNFAMILIAR),
            (self.threshold > 1, Status.ACCEPTS_NOTHING),
            (scores["softmax_probability"] < self.threshold, Status.AMBIGUOUS),
        )
        status = np.full(np.shape(confidence), Status.UNFAMILIAR)
        for holds, cause in reversed(causes):
            status = np.where(holds, cause, status)
        return status


def highest_accepting_threshold(confidence: np.ndarray, status: np.ndarray) -> np.ndarray:
    """For frames that have been decided. It is 0 for one that no threshold would accept."""
    return np.where(np.isin(status, _SET_BY_THRESHOLD), confidence, 0).astype(confidence.dtype)
