"""What a bag shows at each moment, from a CSV as people type it and spreadsheets save it."""

import csv
import io
import logging
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from unicodedata import normalize

from gpify_ros.data.bags import Bag, Recording
from gpify_ros.decision import means_unknown, means_unlabelled
from gpify_ros.errors import InputError
from gpify_ros.gate.stamps import SECOND

MAX_BYTES = 2**24
_DELIMITERS = ",;\t"
_UNIT = r"([ _-]?time)?([ _-]*[(\[]?(s|secs?|seconds|(h+:)?mm?:ss)[)\]]?)?"
_HEADINGS = {
    "start": re.compile(f"(start|from|begin){_UNIT}"),
    "end": re.compile(f"(end|to|stop){_UNIT}"),
    "label": re.compile("label|class"),
    "bag": re.compile("bag|recording"),
}
_TIME = re.compile(
    r"(?:(?:(\d+):)?(\d+):(?=[0-5]\d(?!\d)))?(\d+(?:[.,]\d*)?|[.,]\d+) ?s?", re.ASCII
)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_SWALLOWED = re.compile(r"\n(.*[,;\t])? *[\d:.]+ *[,;\t] *[\d:.]+")
_Rows = list[tuple[int, list[str]]]

_log = logging.getLogger(__name__)
UNKNOWN = "unknown"
# People round the end of a bag up.
SLACK_SECONDS = 1.0


@dataclass(frozen=True)
class Row:
    where: str
    """The file and the row's number, for a message."""
    start: float
    end: float
    label: str
    bag: str


def read_label_file(path: Path) -> list[Row]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 16 MiB: give a CSV of start, end and label")
    try:
        text = path.read_text("utf-8-sig")
        delimiter, columns, width, rows = _table(path, text)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 text in columns: save it as CSV UTF-8") from error
    if not rows:
        raise InputError(f"{path} has no rows under its header: add a start, an end and a label")
    table = [
        {name: [*cells, *[""] * width][at] for name, at in columns.items()} for _, cells in rows
    ]
    # 1,200 may be 1.2 or 1200. Only a file that does not need its commas can be trusted with one.
    commas = any("," in cells["start"] + cells["end"] for cells in table)
    doubtful = "," if delimiter == "," else "." * commas
    found, named = [], not all(cells["label"].isdigit() for cells in table)
    for (number, raw), cells in zip(rows, table, strict=True):
        where = f"{path}, row {number}"
        if any(_SWALLOWED.search(cell) for cell in raw):
            raise InputError(f"{where} has a quote that runs on into the next row: close it")
        if any(raw[width:]):
            raise InputError(f"{where} has more cells than the header: quote any that hold a comma")
        start, end = (_seconds(cells[name], doubtful, where) for name in ("start", "end"))
        if end <= start:
            raise InputError(f"{where} ends at {cells['end']}, which is not after its start")
        if not cells["label"]:
            raise InputError(f"{where} has no label: give a class, or unknown")
        if (
            delimiter == ","
            and cells["label"].isdigit()
            and any(raw[columns["label"] + 1 :])
            and named
        ):
            raise InputError(
                f"{where} seems to have a decimal comma: use a point, or quote the time"
            )
        found.append(Row(where, start, end, cells["label"], cells.get("bag", "")))
    return found


def _table(path: Path, text: str) -> tuple[str, dict[str, int], int, _Rows]:
    """The delimiter, where each column is, how many there are, and the rows of data."""
    readings = {delimiter: _rows(text, delimiter) for delimiter in _DELIMITERS}
    for delimiter, rows in readings.items():
        for index, (number, cells) in enumerate(rows[:100]):
            hits = [
                (name, at)
                for name, heading in _HEADINGS.items()
                for at, cell in enumerate(cells)
                if heading.fullmatch(cell.lower().lstrip("# "))
            ]
            if (columns := dict(hits)).keys() >= {"start", "end", "label"}:
                if len(hits) > len(columns):
                    raise InputError(f"{path}, row {number} names a column twice: rename one")
                return delimiter, columns, len(cells), rows[index + 1 :]
    for delimiter, rows in readings.items():
        if rows and len(cells := rows[0][1]) == 3 and all(map(_TIME.fullmatch, cells[:2])):
            return delimiter, {"start": 0, "end": 1, "label": 2}, 3, rows
    raise InputError(f"{path} has no header: start it with the row start,end,label")


def _rows(text: str, delimiter: str) -> _Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = ((number, [cell.strip() for cell in row]) for number, row in enumerate(reader, 1))
    return [(number, cells) for number, cells in rows if any(cells)]


def _seconds(cell: str, doubtful: str, where: str) -> float:
    if not (time := _TIME.fullmatch(cell)):
        raise InputError(f"{where} has the time {cell[:40]!r}: give seconds, or mm:ss")
    if (grouped := _GROUPED.fullmatch(cell)) and grouped[1] == doubtful:
        raise InputError(f"{where} has the time {cell!r}, which may be thousands: give it as mm:ss")
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in time.groups("0"))
    return 3600 * hours + 60 * minutes + seconds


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
