"""Names a classifier's outputs, and checks that the names are in the right order.

A weak classifier scatters a folder's photos, or merges two folders. One whose names are in the
wrong order tells the folders apart, and gives each of them another's name.
"""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scipy.stats import binom
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.utils import natural_key
from torch import Tensor

from gpify_ros.errors import InputError, listed

FolderOrder = Literal["sorted", "natural", "class map"]
"""How training numbered the folders: as `ImageFolder` does, as timm does, or from a file."""
_MAX_BYTES = 2**24

_log = logging.getLogger(__name__)
_SIGNIFICANCE = 0.05
# One folder alone is misnamed if this share of its photos gets one other name, and few its own.
_NEARLY_ALL, _FEW = 0.8, 0.1
# A right name that loses to a look-alike still ranks within this share of the outputs.
_RUNNERS_UP = 0.1


def read_class_names(path: Path) -> list[str]:
    """One name a line, in the order of the outputs."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over the limit of 16 MiB: give one class name a line")
    try:
        names = [line.strip() for line in path.read_text("utf-8-sig").strip().splitlines()]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8: save it as UTF-8") from error
    for number, name in enumerate(names, 1):
        if not name or not name.replace("\xa0", " ").isprintable():
            raise InputError(f"{path}, line {number}, is not a name: give one a line, as UTF-8")
    return names


def name_outputs(
    count: int, names: Sequence[str] | None, folders: Sequence[str], order: FolderOrder = "sorted"
) -> tuple[str, ...]:
    """A distinct name for each output. One that has a folder is spelled as the folder is."""
    if names is not None and len(names) != count:
        raise InputError(
            f"there are {len(names)} class names for the classifier's {count} outputs: "
            "give --class-names one a line, in the order of the outputs"
        )
    if names is None and order == "class map":
        raise InputError(
            "the classifier was trained with a class map that its checkpoint does not hold: "
            "give those names to --class-names, one a line, in the order of the outputs"
        )
    usual = _usual_names(count, folders, order)
    schemes = [_distinct(each) for each in ([names] if names else usual)]
    matches = [{f: at for f in folders if (at := _find(f, each)) is not None} for each in schemes]
    scheme, matched = max(zip(schemes, matches, strict=True), key=lambda pair: len(pair[1]))
    if strays := [folder for folder in folders if folder not in matched]:
        raise InputError(
            f"the classifier has no class called {listed(strays)} (it has {listed(scheme)}): "
            "rename the folder, or name each output in a file for --class-names"
        )
    owners = {index: folder for folder, index in matched.items()}
    if twins := [folder for folder, index in matched.items() if owners[index] != folder]:
        raise InputError(f"{twins[0]} and {owners[matched[twins[0]]]} are one class: merge them")
    return tuple(owners.get(index, name) for index, name in enumerate(scheme))


def _usual_names(count: int, folders: Sequence[str], order: FolderOrder) -> Iterator[Sequence[str]]:
    if len(folders) == count:
        yield sorted(folders, key=natural_key if order == "natural" else str)
    if subset := infer_imagenet_subset({"num_classes": count}):
        imagenet = ImageNetInfo(subset)
        yield [words.partition(",")[0] for words in imagenet.label_descriptions()]
        yield imagenet.label_names()
    yield [str(index) for index in range(count)]


def _distinct(names: Sequence[str]) -> list[str]:
    """ImageNet has a crane that flies and one that lifts."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} {index}" for index, name in enumerate(names)]


def _find(folder: str, names: list[str]) -> int | None:
    if folder in names:
        return names.index(folder)
    alike = [index for index, name in enumerate(names) if _plain(name) == _plain(folder)]
    return alike[0] if len(alike) == 1 else None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold())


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
