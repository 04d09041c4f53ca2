"""The labelled features that a scorer is fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.evidence import MIN_PER_CLASS
from gpify_ros.confidence.logits import are_probabilities, logits_for_fitting
from gpify_ros.errors import InputError

_ROWS_AT_ONCE = 4096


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
