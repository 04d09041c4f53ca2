"""What can become of a frame, and the class names that can never be accepted."""

import re
from enum import IntEnum
from unicodedata import normalize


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
    return _reads_as(_UNKNOWN, name)


def means_unlabelled(name: str) -> bool:
    """Whether it stands for frames that nobody has sorted, which may show anything."""
    return _reads_as(_UNLABELLED, name)


def is_reserved(name: str) -> bool:
    return means_unknown(name) or means_unlabelled(name)


def _reads_as(pattern: str, name: str) -> bool:
    letters = re.sub(r"[\W\d_]", "", normalize("NFKC", name).casefold())
    return re.fullmatch(f"(?:{_FILLER})?(?:{pattern})(?:{_FILLER})*", letters) is not None
