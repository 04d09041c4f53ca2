"""The labelled features that a scorer is fitted on, and the sample that a model keeps of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.evidence import MIN_PER_CLASS
from gpify_ros.errors import InputError

# Wide enough for bfloat16, and for probabilities that were written with a few decimals.
_ROUNDING = 0.02
# A float32 probability is 0 when its logit trails by this much.
_UNDERFLOW = 104.0
# A softmax is saturated when the largest logit leads by this much.
_SATURATED = 20.0

_ROWS_AT_ONCE = 4096

# As many as the paper fits its flow on.
PHOTOS = 4000


NEVER = -1e4
"""The bias of a class that has no photos."""


def are_probabilities(outputs: Tensor, total: float = 1.0) -> bool:
    """Whether every row is a distribution. Rows with NaN or infinity do not count.

    A softmax of probabilities is nearly flat, so they must be turned into logits first.
    """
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


@dataclass(frozen=True)
class Examples:
    features: Tensor
    """`(photos, views, dim)`. View 0 is the photo itself, and the others are augmented copies."""
    labels: Tensor
    classes: int
    logits: Tensor | None = None
    """The user's own classifier. Without it the scorer's head classifies."""
    groups: Tensor | None = None
    """Photos that share a number are held out together."""
    unknown_features: Tensor | None = None
    """Real unknown things, shaped as `features`."""
    widths: tuple[int, ...] | None = None
    """Where a row is several feature vectors end to end, the width of each. The final is last."""
    head: nn.Linear | None = None
    """The layer that gives `logits` from the final feature, where it is at hand."""
    from_probabilities: bool = False
    """Whether the user gave probabilities, whose logarithms `logits` holds."""

    @property
    def unknown(self) -> Tensor:
        return self.features[:0] if self.unknown_features is None else self.unknown_features

    @property
    def parts(self) -> tuple[int, ...]:
        return self.widths or (self.features.shape[-1],)

    def final(self, features: Tensor) -> Tensor:
        """The final feature of each photo itself."""
        return features[:, 0, -self.parts[-1] :]

    def with_head(self, head: nn.Linear) -> "Examples":
        return replace(self, head=head, logits=head(self.final(self.features)))

    @staticmethod
    def checked(features: Any, logits: Any, labels: Any, groups: Any) -> "Examples":
        """Take tensors or arrays from a user, and name whatever is wrong with them."""
        features, outputs = _matrix("features", features), _matrix("logits", logits)
        labels = _array(labels)
        count, classes = outputs.shape
        if len(features) != count or labels.shape != (count,):
            raise InputError(
                f"features {tuple(features.shape)}, logits {tuple(outputs.shape)} and labels "
                f"{labels.shape} do not match: give one row and one label for each photo"
            )
        if labels.dtype.kind not in "iu" or not np.isin(labels, np.arange(classes)).all():
            raise InputError(f"labels must be integers from 0 to {classes - 1}, as in the logits")
        present, counts = np.unique(labels, return_counts=True)
        if len(present) < 2:
            raise InputError("labels hold fewer than 2 classes: add photos of another class")
        if counts.min() < MIN_PER_CLASS:
            raise InputError(
                f"class {present[counts.argmin()]} has only {counts.min()} of the "
                f"{MIN_PER_CLASS} photos that a class needs: add some, or leave the class out"
            )
        if groups is not None:
            if _array(groups).shape != (count,):
                raise InputError(f"groups must hold one value for each of the {count} photos")
            groups = torch.tensor(np.unique(_array(groups), return_inverse=True)[1])
        logits = logits_for_fitting(outputs, torch.tensor(np.isin(np.arange(classes), present)))
        for name, matrix in (("features", features), ("logits", logits)):
            if not matrix.isfinite().all():
                raise InputError(f"{name} hold NaN or infinity: check the network that made them")
        return Examples(
            features[:, None],
            torch.tensor(labels).long(),
            classes,
            logits,
            groups,
            from_probabilities=are_probabilities(outputs),
        )

    def views(self, chosen: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Every view of the chosen photos as a row, with its label, some thousands at a time."""
        views = self.features.shape[1]
        for photos in chosen.nonzero()[:, 0].split(_ROWS_AT_ONCE // views):
            yield self.features[photos].flatten(0, 1), self.labels[photos].repeat_interleave(views)


def _array(values: Any) -> np.ndarray:
    return np.array(values.tolist() if isinstance(values, Tensor) else values)


def _matrix(name: str, values: Any) -> Tensor:
    matrix = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    matrix = matrix.cpu().float()
    if matrix.dim() != 2 or matrix.shape[1] == 0:
        raise InputError(f"{name} have shape {tuple(matrix.shape)}: give one row for each photo")
    return matrix


@dataclass(frozen=True)
class FeatureBank:
    features: Tensor
    """The backbone's final feature of each photo."""
    logits: Tensor
    """From a head that was not fitted on the photo."""
    labels: Tensor
    origin: Tensor
    """Where a linear head's logits are nearest zero, `-pinv(W) b`. Zero for the cosine head."""

    @staticmethod
    def sampled(
        features: Tensor, logits: Tensor, labels: Tensor, seed: int, head: nn.Linear | None = None
    ) -> "FeatureBank":
        """All the photos, or else `PHOTOS` of them, with each class taking its turn."""
        kept = balanced_sample(labels, PHOTOS, seed).nonzero()[:, 0]
        zero = torch.zeros(features.shape[1]) if head is None else origin(head)
        return FeatureBank(features[kept], logits[kept], labels[kept], zero)

    @property
    def right(self) -> Tensor:
        return self.logits.argmax(-1) == self.labels


def balanced_sample(labels: Tensor, count: int, seed: int) -> Tensor:
    """Marks all the photos, or else about `count`, with each class taking its turn."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    ranked, by_class = labels[order].sort(stable=True)
    turn = torch.arange(len(labels)) - torch.searchsorted(ranked, ranked)
    size = max(count, int((turn < MIN_PER_CLASS).sum()))
    chosen = order[by_class][turn.argsort(stable=True)[:size]]
    return torch.zeros(len(labels), dtype=torch.bool).index_fill(0, chosen, True)


def origin(head: nn.Linear) -> Tensor:
    """The origin of the residual score, `-pinv(W) b`."""
    present = head.bias > NEVER
    # A softmax head's rows sum to zero but for rounding, which the inverse would magnify.
    return torch.neg(torch.linalg.pinv(head.weight[present], rtol=1e-3) @ head.bias[present])
