"""What a bag shows at each moment, by its user's word."""

import logging
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from unicodedata import normalize

from gpify_ros.bags.bag import Bag
from gpify_ros.bags.finding import Recording
from gpify_ros.bags.label_file import Row
from gpify_ros.errors import InputError
from gpify_ros.status import means_unknown, means_unlabelled
from gpify_ros.times import SECOND

_log = logging.getLogger(__name__)
UNKNOWN = "unknown"
# People round the end of a bag up.
SLACK_SECONDS = 1.0


@dataclass(frozen=True)
class Span:
    start: float
    """In seconds from the bag's first message, as `end` is."""
    end: float
    label: str


class Labels:
    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.spans = sorted(spans, key=lambda span: span.start)

    def index_at(self, seconds: float) -> int:
        """Of the span that holds this time, or -1. Where two meet, the later one has it."""
        index = bisect_right(self.spans, seconds, key=lambda span: span.start) - 1
        return index if index >= 0 and seconds <= self.spans[index].end else -1

    def at(self, seconds: float) -> str | None:
        index = self.index_at(seconds)
        return self.spans[index].label if index >= 0 else None


def spelt_as(label: str, names: Iterable[str]) -> str | None:
    """The one name that is this label, in whatever letter case."""
    alike = [name for name in names if _folded(name) == _folded(label)]
    return label if label in alike else alike[0] if len(set(alike)) == 1 else None


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()


def with_classes(rows: Sequence[Row], classes: Sequence[str]) -> list[Row]:
    """Rows that call their frames unlabelled are left out."""
    rows = [row for row in rows if not means_unlabelled(row.label)]
    spelt = [
        replace(
            row, label=UNKNOWN if means_unknown(row.label) else spelt_as(row.label, classes) or ""
        )
        for row in rows
    ]
    for row, known in zip(rows, spelt, strict=True):
        if not known.label:
            raise InputError(
                f"{row.where} has the label {row.label[:60]!r}, which the model lacks: "
                f"give unknown, or one of {', '.join(classes[:30])}"
            )
    return spelt


def share_out(rows: Sequence[Row], recordings: Sequence[Recording]) -> dict[Recording, list[Row]]:
    """Each recording's rows. With several, the column `bag` gives each row's name or path."""
    shares: dict[Recording, list[Row]] = {recording: [] for recording in recordings}
    for row in rows:
        owners = [each for each in recordings if not row.bag or _is_named(each, row.bag)]
        if len(owners) != 1:
            names = ", ".join(str(each.path) for each in recordings[:30])
            raise InputError(
                f"{row.where} must name one of the bags given, in a column called bag: {names}"
            )
        shares[owners[0]].append(row)
    if rows and (bare := [str(each.path) for each, own in shares.items() if not own]):
        _log.warning("These bags have no labels: %s.", ", ".join(bare))
    return shares


def _is_named(recording: Recording, name: str) -> bool:
    parts, path = Path(_folded(name)).parts, Path(_folded(str(recording.path.absolute()))).parts
    return _folded(recording.name) == _folded(name) or path[-len(parts) :] == parts


def labels_for(bag: Bag, rows: Sequence[Row]) -> Labels:
    """A time counts from the bag's first message, unless it is a Unix time within the bag."""
    first, length = bag.start / SECOND, (bag.end - bag.start) / SECOND
    placed = []
    for row in rows:
        absolute = row.start > length and row.start >= first - SLACK_SECONDS
        start, end = (time - first * absolute for time in (row.start, row.end))
        # The labels of a recording that was cut off may go on.
        if not bag.notes and (start > length or end > length + SLACK_SECONDS):
            raise InputError(
                f"{row.where} runs from {row.start:g} to {row.end:g} s, outside {bag.path}: "
                f"give times from 0 to {length:.2f} s"
            )
        placed.append(replace(row, start=max(0, start), end=end))
    placed.sort(key=lambda row: row.start)
    for earlier, later in pairwise(placed):
        if later.start < earlier.end:
            other = earlier.where.rpartition(", ")[2]
            raise InputError(f"{later.where} overlaps {other}: give each moment one label")
    return Labels(
        Span(row.start, min(row.end, length), row.label) for row in placed if row.start <= length
    )
