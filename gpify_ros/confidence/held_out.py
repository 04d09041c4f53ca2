"""Cross-validation: scores each photo once as a known thing, and once as a stand-in unknown."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from gpify_ros.confidence.evidence import UNKNOWN_SHARE
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.fitting import Fit
from gpify_ros.confidence.folds import held_out_masks
from gpify_ros.confidence.whitening import class_means

FLOW_STOPS = (20, 40, 80)


@dataclass(frozen=True)
class HeldOut:
    """One row for each photo, scored by a fit that never saw it."""

    labels: Tensor
    logits: Tensor
    """The user's logits, or else the head's cosines."""
    log_likelihoods: Tensor
    """`(rows, len(FLOW_STOPS))`."""
    log_radii: Tensor

    @staticmethod
    def joined(parts: list["HeldOut"]) -> "HeldOut":
        return HeldOut(*(torch.cat([getattr(p, f.name) for p in parts]) for f in fields(HeldOut)))


def cross_validate(
    examples: Examples, seed: int, report: Callable[[float], None]
) -> tuple[HeldOut, HeldOut]:
    """The known rows and the stand-in unknown rows. `report` gets the share done so far."""
    random = torch.Generator().manual_seed(seed)
    masks = held_out_masks(examples, seed)
    present = examples.labels.unique()
    present = present[torch.randperm(len(present), generator=random)]
    known, unknown = [], []
    for fold, held in enumerate(masks):
        if len(present) == 2:
            rows = [_rows(examples, held), _between_classes(examples, held, random)]
            as_known, as_unknown = _score(examples, ~held, held, rows, seed)
            unknown.append(as_unknown)
        else:
            (as_known,) = _score(examples, ~held, held, [_rows(examples, held)], seed)
            if len(hidden := present[fold :: len(masks)]):
                unknown.append(_with_classes_hidden(examples, hidden, held, seed))
        known.append(as_known)
        report((fold + 1) / len(masks))
    return HeldOut.joined(known), HeldOut.joined(unknown)


def stream_weights(known: HeldOut, unknown: HeldOut) -> Tensor:
    """Each row's share of a stream with `UNKNOWN_SHARE` unknowns, equally many of each class."""
    rarity = 1 / torch.bincount(unknown.labels)[unknown.labels]
    known_weights = torch.full((len(known.labels),), (1 - UNKNOWN_SHARE) / len(known.labels))
    return torch.cat([known_weights, UNKNOWN_SHARE * rarity / rarity.sum()])


_Rows = tuple[Tensor, Tensor | None, Tensor]
"""Features, the user's logits and labels."""


def _rows(examples: Examples, chosen: Tensor) -> _Rows:
    logits = None if examples.logits is None else examples.logits[chosen]
    return examples.features[chosen, 0], logits, examples.labels[chosen]


def _with_classes_hidden(examples: Examples, hidden: Tensor, held: Tensor, seed: int) -> HeldOut:
    """Score whole classes by a fit, and a softmax, that lack them."""
    is_hidden = torch.isin(examples.labels, hidden)
    features, logits, labels = _rows(examples, is_hidden)
    if logits is not None:
        logits = logits.index_fill(1, hidden, -torch.inf)
    rows = [(features, logits, labels)]
    return _score(examples, ~held & ~is_hidden, held & ~is_hidden, rows, seed)[0]


def _between_classes(examples: Examples, held: Tensor, random: torch.Generator) -> _Rows:
    """With two classes none can be hidden, so photos are moved part of the way to the other."""
    features, logits, labels = _rows(examples, held)
    other = examples.labels.unique().sum() - labels
    way = 0.1 + 0.8 * torch.rand(len(labels), 1, generator=random)

    def moved(rows: Tensor, every_row: Tensor) -> Tensor:
        means = class_means(every_row, examples.labels, examples.classes)
        return rows + way * (means[other] - means[labels])

    if logits is not None and examples.logits is not None:
        logits = moved(logits, examples.logits)
    return moved(features, examples.features[:, 0]), logits, labels


def _score(
    examples: Examples, fitted: Tensor, held: Tensor, sets: list[_Rows], seed: int
) -> list[HeldOut]:
    fit = Fit(examples, fitted, seed)
    fit.fit_base(fit.log_radii(examples.features[held if held.any() else fitted, 0]))
    scorer = fit.scorer
    whitened = [scorer.whitening(features) for features, _, _ in sets]
    by_stop = [[scorer.density(x) for x in whitened] for _ in fit.train_flow(FLOW_STOPS)]
    return [
        HeldOut(
            labels,
            scorer.cosines(x) if logits is None else logits,
            torch.stack([stop[index] for stop in by_stop], dim=1),
            fit.log_radii(features),
        )
        for index, (x, (features, logits, labels)) in enumerate(zip(whitened, sets, strict=True))
    ]
