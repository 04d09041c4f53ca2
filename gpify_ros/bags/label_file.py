"""Reads a CSV of start, end and label, as people type it and spreadsheets save it."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from gpify_ros.errors import InputError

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
