"""An output folder whose files replace those of an earlier run, and never anything else."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpify_ros.destination import check_writable, nearest_existing
from gpify_ros.errors import InputError

REPORT = "report.html"


def as_json(summary: Any, indent: int | None = None) -> str:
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
        (staged / self._summary).write_text(as_json(summary, indent=2) + "\n")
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
