"""Finds which of a classifier's outputs each folder of photos belongs to."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.utils import natural_key

from gpify_ros.errors import InputError, listed

FolderOrder = Literal["sorted", "natural", "class map"]
"""How training numbered the folders: as `ImageFolder` does, as timm does, or from a file."""
_MAX_BYTES = 2**24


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
