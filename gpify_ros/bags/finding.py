"""Finds which files make up each recording."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpify_ros.images.photos import is_litter

METADATA = "metadata.yaml"
RESULTS_SUFFIX = ".replay"
FILE_NAME = re.compile(
    r"(?P<stem>.+?)(?P<split>_\d+)?\.(?P<kind>mcap|db3|bag)(?P<zstd>\.zstd?)?(\.active)?", re.I
)


@dataclass(frozen=True)
class Recording:
    path: Path
    """Its folder, or its first file."""
    name: str
    files: tuple[Path, ...]


def find_recordings(paths: Sequence[Path]) -> list[Recording]:
    """Each recording once. A path that holds none gives one with no files."""
    found: dict[object, Recording] = {}
    for given in paths:
        path = given.parent if given.name == METADATA else given
        for each in list(_under(path, set())) or [Recording(given, given.name, ())]:
            found.setdefault(tuple(file.resolve() for file in each.files) or given, each)
    return list(found.values())


def _under(path: Path, visited: set[Path]) -> Iterator[Recording]:
    if path.is_file() and (name := FILE_NAME.fullmatch(path.name)):
        yield Recording(path, name["stem"] + (name["split"] or ""), (path,))
    if not path.is_dir() or path.resolve() in visited:
        return
    visited.add(path.resolve())
    if not os.access(path, os.R_OK | os.X_OK):
        yield Recording(path, path.name, ())
        return
    entries = sorted(entry for entry in path.iterdir() if not is_litter(entry.name))
    splits = defaultdict(list)
    for entry in filter(Path.is_file, entries):
        name = FILE_NAME.fullmatch(entry.name)
        # Playing a compressed bag leaves its files beside it, unpacked.
        if name and not (name["zstd"] and entry.with_suffix("").is_file()):
            splits[name["stem"] if name["split"] else entry.name].append(entry)
    if (path / METADATA).is_file() and splits:
        files = tuple(file for group in splits.values() for file in group)
        yield Recording(path, path.resolve().name, files)
        splits.clear()
    for stem, group in splits.items():
        # Without metadata, only a first split of 0 marks run_0, run_1 as one recording.
        if any(file.name.startswith(f"{stem}_0.") for file in group):
            alone = len(splits) == 1 and stem == path.resolve().name
            yield Recording(path if alone else group[0], stem, tuple(group))
        else:
            for file in group:
                yield from _under(file, visited)
    for folder in filter(Path.is_dir, entries):
        if not folder.name.endswith(RESULTS_SUFFIX):
            yield from _under(folder, visited)


def safe_name(name: str) -> str:
    """For one part of a path."""
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._")[:80] or "bag"
