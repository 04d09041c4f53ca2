"""Which training photos come from one recording, and so must be held out together."""

import logging
from collections import defaultdict
from pathlib import Path

from gpify_ros.confidence.evidence import FOLDS
from gpify_ros.dataset import Dataset, recorded_at
from gpify_ros.errors import InputError

_log = logging.getLogger(__name__)


def recording_numbers(folder: Path, dataset: Dataset, by_subfolder: bool) -> list[int] | None:
    """A group for each photo, or None if no photo names its recording.

    One recording may show several classes. A class that has only one is cut into blocks of time.
    The photos of a class that name none count as one more recording.
    """
    groups: list[tuple[str, object]] = []
    times: dict[int, float] = {}
    for index, (path, label) in enumerate(zip(dataset.paths, dataset.labels, strict=True)):
        place = path.relative_to(folder).parts[1:-1]
        if extracted := recorded_at(path):
            times[index] = extracted[1]
        if by_subfolder and place:
            groups.append(("folder", place[0]))
        else:
            groups.append(("bag", extracted[0]) if extracted else ("loose", label))
    if by_subfolder and all(kind != "folder" for kind, _ in groups) and not times:
        raise InputError(
            f"{folder} has no recordings: put each one's photos in a folder of its own, as "
            f"{folder / 'CLASS' / 'RECORDING' / '1.jpg'}, or leave out --recordings"
        )
    if all(kind == "loose" for kind, _ in groups):
        return None
    members, single = defaultdict(list), []
    for index, label in enumerate(dataset.labels):
        members[label].append(index)
    for label, photos in members.items():
        if len({groups[index] for index in photos}) > 1:
            continue
        single.append(dataset.classes[label])
        if times.keys() >= set(photos):
            for rank, index in enumerate(sorted(photos, key=times.__getitem__)):
                groups[index] = ("block", (label, rank * FOLDS // len(photos)))
    if single:
        _log.warning(
            "These classes have one recording, which has to be split, so the estimates will "
            "flatter them: %s. Record each again, elsewhere.",
            ", ".join(single[:20]),
        )
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    return [numbers[group] for group in groups]
