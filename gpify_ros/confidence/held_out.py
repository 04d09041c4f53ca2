"""Cross-validation: scores each photo once as a known thing, and once as a stand-in unknown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial

import torch
from torch import Tensor

from gpify_ros.confidence.density import log_radius
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.fitting import Fit
from gpify_ros.confidence.folds import by_turns, fold_numbers, unknown_fold_numbers
from gpify_ros.confidence.stand_ins import between_classes

# More would hardly sharpen the estimates, and their logits would fill the memory.
MAX_SCORED = 20_000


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
    def joined(parts: Sequence["HeldOut"]) -> "HeldOut":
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
    numbers = folds.unique().tolist()
    features, logits, unknown = examples.features[:, 0], examples.logits, examples.unknown
    unknown_logits = None if examples.head is None else examples.head(examples.final(unknown))
    moved, hiding = _between_two_classes(examples, seed), _classes_to_hide(examples, seed)

    sample, scored, hidden_sets = by_turns(examples.labels, MAX_SCORED, seed), [], []
    for turn, fold in enumerate(numbers):
        fitted, held = folds != fold, (folds == fold) & sample
        held_unknown = unknown_folds % len(numbers) == turn
        score = partial(_score, examples, against=unknown[~held_unknown], stops=stops, seed=seed)
        sets = [_Rows(held, features, logits), _Rows(held_unknown, unknown[:, 0], unknown_logits)]
        scored.append(score(fitted, held, sets + [_Rows(held, *rows) for rows in moved]))
        if len(hidden := hiding[turn :: len(numbers)]):
            gone = torch.isin(examples.labels, hidden)
            lacking = None if logits is None else logits.index_fill(1, hidden, -torch.inf)
            hidden_sets += score(
                fitted & ~gone, held & ~gone, [_Rows(gone & sample, features, lacking)]
            )
        report((turn + 1) / len(numbers))
    known, real, *between = map(HeldOut.joined, zip(*scored, strict=True))
    return known, hidden_sets + between + [real] * bool(len(unknown))


def _classes_to_hide(examples: Examples, seed: int) -> Tensor:
    """Hiding one of two classes would leave nothing to tell apart."""
    present: Tensor = examples.labels.unique()
    order = torch.randperm(len(present), generator=torch.Generator().manual_seed(seed))
    return present[order if len(present) > 2 else order[:0]]


def _between_two_classes(examples: Examples, seed: int) -> list[tuple[Tensor, Tensor | None]]:
    """Features and logits that stand in for unknowns, where no class can be hidden."""
    labels, logits = examples.labels, examples.logits
    if len(labels.unique()) > 2:
        return []
    moved_logits = None if logits is None else between_classes(logits, labels, seed)
    return [(between_classes(examples.features[:, 0], labels, seed), moved_logits)]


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
