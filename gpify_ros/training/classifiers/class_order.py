"""Checks, on the photos, that a classifier's outputs have the right names.

A weak classifier scatters a folder's photos, or merges two folders. One whose names are in the
wrong order tells the folders apart, and gives each of them another's name.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scipy.stats import binom
from torch import Tensor

from gpify_ros.errors import InputError, listed

_log = logging.getLogger(__name__)
_SIGNIFICANCE = 0.05
# One folder alone is misnamed if this share of its photos gets one other name, and few its own.
_NEARLY_ALL, _FEW = 0.8, 0.1
# A right name that loses to a look-alike still ranks within this share of the outputs.
_RUNNERS_UP = 0.1


@dataclass(frozen=True)
class _Mistake:
    """A folder whose commonest answer is another output than its own."""

    folder: int
    output: int
    photos: int
    taken: int
    """How many of its photos get that output."""
    right: int
    runner_up: bool


def check_class_order(logits: Tensor, labels: Tensor, classes: Sequence[str]) -> None:
    """Refuse names that the `(photos, classes)` logits contradict, and warn of weak classes."""
    folders = labels.unique().tolist()
    mistakes = [each for c in folders if (each := _mistake(logits[labels == c], c))]
    if misnamed := _misnamed(mistakes, folders, len(classes)):
        raise InputError(
            f"the class names are in the wrong order, as the classifier takes "
            f"{_described(misnamed, classes)}: check the folders' names, and give --class-names "
            "a file with one name a line, in the order of the outputs"
        )
    if mistakes:
        _log.warning(
            "The classifier mostly takes %s. Check the folders' names and --class-names.",
            _described(mistakes, classes),
        )


def _mistake(logits: Tensor, folder: int) -> _Mistake | None:
    counts = logits.argmax(-1).bincount(minlength=logits.shape[1])
    if counts[folder] == counts.max():
        return None
    rank = (logits >= logits[:, folder, None]).sum(-1).median()
    return _Mistake(
        folder=folder,
        output=int(counts.argmax()),
        photos=len(logits),
        taken=int(counts.max()),
        right=int(counts[folder]),
        runner_up=bool(rank <= _RUNNERS_UP * len(counts)),
    )


def _misnamed(mistakes: list[_Mistake], folders: list[int], outputs: int) -> list[_Mistake]:
    kept = set(folders) - {each.folder for each in mistakes}
    claims = Counter(each.output for each in mistakes)
    # These folders have an output to themselves, so another name for it would put them right.
    apart = [
        each
        for each in mistakes
        if each.output not in kept and claims[each.output] == 1 and not each.runner_up
    ]
    if len(apart) > len(folders) / 2 and _beyond_chance(apart, outputs):
        return apart
    swapped = [m for cycle in _cycles(mistakes) if _beyond_chance(cycle, outputs) for m in cycle]
    return swapped or [
        m for m in apart if m.taken >= _NEARLY_ALL * m.photos and m.right <= _FEW * m.photos
    ]


def _cycles(mistakes: list[_Mistake]) -> Iterator[list[_Mistake]]:
    """Each ring of folders in which every one is taken for the next."""
    unvisited = {each.folder: each for each in mistakes}
    for start in mistakes:
        path, folder = [], start.folder
        while step := unvisited.pop(folder, None):
            path.append(step)
            folder = step.output
        visited = [each.folder for each in path]
        if folder in visited:
            yield path[visited.index(folder) :]


def _beyond_chance(mistakes: list[_Mistake], outputs: int) -> bool:
    """Whether the other names beat both the given ones, by a sign test, and guessing.

    They are the luckiest of many orders, which Bonferroni's correction allows for.
    """
    gained, lost = sum(m.taken for m in mistakes), sum(m.right for m in mistakes)
    guessed = binom.sf(gained - 1, sum(m.photos for m in mistakes), 1 / outputs)
    return bool(
        binom.cdf(lost, gained + lost, 0.5) <= _SIGNIFICANCE
        and guessed <= _SIGNIFICANCE * (outputs - 1) ** -len(mistakes)
    )


def _described(mistakes: list[_Mistake], classes: Sequence[str]) -> str:
    return listed([f"{classes[each.folder]} for {classes[each.output]}" for each in mistakes])
