"""Cross-validation: scores each photo once as a known thing, and once as a stand-in unknown."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from gpify_ros.confidence.density import log_radius
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.fitting import Fit
from gpify_ros.confidence.folds import fold_numbers, unknown_fold_numbers
from gpify_ros.confidence.stand_ins import between_classes


@dataclass(frozen=True)
class HeldOut:
    """One row for each photo, scored by a fit that never saw it."""

    photos: Tensor
    logits: Tensor
    """The user's logits, or else the head's cosines."""
    log_likelihoods: Tensor
    """A column for each stop in the flow's training."""
    log_radii: Tensor

    @staticmethod
    def joined(parts: list["HeldOut"]) -> "HeldOut":
        """The rows of all parts, in the order of their photos."""
        order = torch.cat([part.photos for part in parts]).argsort()
        columns = ([getattr(part, field.name) for part in parts] for field in fields(HeldOut))
        return HeldOut(*(torch.cat(column)[order] for column in columns))


@dataclass(frozen=True)
class _Rows:
    """The chosen rows of these features and, if there are any, the user's logits."""

    chosen: Tensor
    features: Tensor
    logits: Tensor | None


def cross_validate(
    examples: Examples, stops: tuple[int, ...], seed: int, report: Callable[[float], None]
) -> tuple[HeldOut, list[HeldOut]]:
    """The known photos, and sets of unknowns: stand-ins, then the user's own if there are any."""
    folds, unknown_folds = fold_numbers(examples, seed), unknown_fold_numbers(examples, seed)
    labels, features, logits = examples.labels, examples.features[:, 0], examples.logits
    present = labels.unique()
    present = present[torch.randperm(len(present), generator=torch.Generator().manual_seed(seed))]
    # Hiding one of two classes would leave nothing to tell apart.
    moved = None
    if len(present) == 2:
        moved_logits = None if logits is None else between_classes(logits, labels, seed)
        moved = (between_classes(features, labels, seed), moved_logits)

    known, hidden_sets, between, real = [], [], [], []
    numbers = folds.unique().tolist()
    for turn, fold in enumerate(numbers):
        held = folds == fold
        held_unknown = unknown_folds % len(numbers) == turn
        against = examples.unknown[~held_unknown]
        sets = [_Rows(held, features, logits), _Rows(held_unknown, examples.unknown[:, 0], None)]
        sets += [_Rows(held, *moved)] if moved else []
        scored = _score(examples, ~held, held, sets, against, stops, seed)
        known.append(scored[0])
        real.append(scored[1])
        between += scored[2:]
        if not moved and len(hidden := present[turn :: len(numbers)]):
            gone = torch.isin(labels, hidden)
            lacking = None if logits is None else logits.index_fill(1, hidden, -torch.inf)
            sets = [_Rows(gone, features, lacking)]
            hidden_sets += _score(examples, ~held & ~gone, held & ~gone, sets, against, stops, seed)
        report((turn + 1) / len(numbers))
    unknowns = [HeldOut.joined(between)] if moved else hidden_sets
    return HeldOut.joined(known), unknowns + [HeldOut.joined(real)] * bool(len(unknown_folds))


def _score(
    examples: Examples,
    fitted: Tensor,
    held: Tensor,
    sets: list[_Rows],
    against: Tensor,
    stops: tuple[int, ...],
    seed: int,
) -> list[HeldOut]:
    fit = Fit(examples, fitted, seed)
    fit.fit_base(fit.log_radii(examples.features[held if held.any() else fitted, 0]))
    scorer = fit.scorer
    whitened = [scorer.whitening(rows.features[rows.chosen]) for rows in sets]
    by_stop = [[scorer.density(x) for x in whitened] for _ in fit.train_flow(stops, against)]
    return [
        HeldOut(
            rows.chosen.nonzero()[:, 0],
            scorer.cosines(x) if rows.logits is None else rows.logits[rows.chosen],
            torch.stack([stop[index] for stop in by_stop], dim=1),
            log_radius(x),
        )
        for index, (x, rows) in enumerate(zip(whitened, sets, strict=True))
    ]
