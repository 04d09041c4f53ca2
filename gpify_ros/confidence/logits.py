"""Tells logits from the probabilities that many networks give in their place.

A softmax of probabilities is nearly flat, so they must be turned into logits first.
Log-probabilities are logits already.
"""

import torch
from torch import Tensor

from gpify_ros.errors import InputError

# Wide enough for bfloat16, and for probabilities that were written with a few decimals.
_ROUNDING = 0.02
# A float32 probability is 0 when its logit trails by this much.
_UNDERFLOW = 104.0
# A softmax is saturated when the largest logit leads by this much.
_SATURATED = 20.0


def are_probabilities(outputs: Tensor, total: float = 1.0) -> bool:
    """Whether every row is a distribution. Rows with NaN or infinity do not count."""
    rows = outputs[outputs.sum(-1).abs() < torch.inf] / total
    summed = (rows.sum(-1) - 1).abs() <= _ROUNDING
    return bool(len(rows) and summed.all() and (outputs >= 0).logical_or(outputs.isnan()).all())


def refuse_percentages(outputs: Tensor) -> None:
    if are_probabilities(outputs, total=100):
        raise InputError("the logits are probabilities in percent: divide them by 100")


def logits_for_fitting(outputs: Tensor, has_photos: Tensor) -> Tensor:
    """Finite `(photos, classes)` logits, from logits, probabilities or log-probabilities.

    A class stands in for an unknown thing by losing its own output, so the runner-up matters.
    Where rounding has left only zeros to choose from, the worst is assumed: a class that can be
    accepted leads the rest by far.
    """
    refuse_percentages(outputs)
    if are_probabilities(outputs):
        outputs = outputs.log()
    elif outputs.min() >= 0 and outputs.max() <= 1:
        raise InputError(
            "the logits all lie from 0 to 1, like probabilities, but do not sum to 1: "
            "give the last layer's outputs, before any sigmoid or softmax"
        )
    zeros = outputs.isneginf()
    ranks = has_photos.logical_not().argsort(stable=True).argsort()
    least = outputs.masked_fill(zeros, torch.inf).amin(-1, keepdim=True)
    return outputs.where(~zeros, least - _UNDERFLOW - _SATURATED * ranks)
