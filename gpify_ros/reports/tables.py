"""CSV in which a user's text stays text."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

WriteRow = Callable[[Iterable[object]], object]


@contextmanager
def csv_rows(path: Path) -> Iterator[WriteRow]:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        yield lambda row: writer.writerow(map(_as_text, row))


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with csv_rows(path) as write:
        for row in rows:
            write(row)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
