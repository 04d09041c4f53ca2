"""What the offline reports share: intervals, CSV tables, HTML pages and their output folder."""

import base64
import csv
import io
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from gpify_ros.destination import check_writable, nearest_existing
from gpify_ros.errors import InputError

LEVEL = 0.95
TAILS = ((1 - LEVEL) / 2, (1 + LEVEL) / 2)

WriteRow = Callable[[Iterable[object]], object]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, RED, GREEN, PINK = "#0072b2", "#e69f00", "#d55e00", "#009e73", "#cc79a7"

REPORT = "report.html"


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @staticmethod
    def around(value: float | np.ndarray, draws: np.ndarray) -> "Estimate | None":
        """None for a figure that the data do not define."""
        if np.isnan(value):
            return None
        low, high = np.nanquantile(draws, TAILS)
        return Estimate(float(value), min(float(low), float(value)), max(float(high), float(value)))


def percent(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"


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


def render(page: str, **values: Any) -> str:
    """Fill in `templates/<page>.html`. Every value is escaped."""
    loader = PackageLoader("gpify_ros")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters.update(chart=_chart, percent=percent)
    return pages.get_template(f"{page}.html").render(values)


def thumbnail(rgb: np.ndarray, side: int) -> str:
    picture, photo = io.BytesIO(), Image.fromarray(rgb)
    photo.thumbnail((side, side))
    photo.save(picture, "jpeg", quality=80, optimize=True)
    return _data_address("jpeg", picture)


def _chart(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=160)
    return _data_address("png", picture)


def _data_address(kind: str, picture: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"


def summary_json(summary: Any, indent: int | None = None) -> str:
    return json.dumps(asdict(summary), indent=indent, allow_nan=False)


class ReportFolder:
    """`<kind>.json` starts with its format, and so marks the other files as an earlier run's."""

    def __init__(self, folder: Path, kind: str, others: Sequence[str]) -> None:
        self.format = f"gpify_ros {kind}"
        self._folder, self._kind, self._summary = folder, kind, f"{kind}.json"
        self._names = (self._summary, REPORT, *others)
        check_writable(folder)
        self._check()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A place to write in. Its files move into the folder if all goes well."""
        nearest = nearest_existing(self._folder)
        with tempfile.TemporaryDirectory(prefix=".gpify-partial-", dir=nearest) as scratch:
            yield (staged := Path(scratch))
            self._check()
            for name in self._names:
                for path in filter(Path.is_file, [staged / name, *(staged / name).glob("*")]):
                    target = self._folder / path.relative_to(staged)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    path.replace(target)

    def write(self, staged: Path, summary: Any, page: str) -> None:
        (staged / self._summary).write_text(summary_json(summary, indent=2) + "\n")
        (staged / REPORT).write_text(page, "utf-8", "backslashreplace")

    def _check(self) -> None:
        summary = self._folder / self._summary
        opening = json.dumps({"format": self.format}, indent=2).removesuffix("\n}").encode()
        if summary.is_file() and summary.read_bytes().startswith(opening):
            return
        for path in filter(Path.exists, (self._folder / name for name in self._names)):
            raise InputError(
                f"{path} is not from an earlier {self._kind}: choose another output folder"
            )
