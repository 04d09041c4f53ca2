"""What reaches the terminal: progress, warnings, and no control character from a name."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import Progress, TaskID, TextColumn

from gpify_ros.errors import printable
from gpify_ros.progress import Report

# The control characters that lay text out, by their place in one write: line breaks around it or
# before an indented line, and the moves of the cursor with which tqdm shows a download.
_LAYOUT = re.compile(r"(\A\n+|\n+\Z|\n(?=  )|\A\r|\A(?:\x1b\[A)+\Z)")


class _EscapingStream:
    def __init__(self, stream: TextIO) -> None:
        self.unescaped = stream

    def write(self, text: str) -> int:
        parts = _LAYOUT.split(text)
        parts[::2] = map(printable, parts[::2])
        self.unescaped.write("".join(parts))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


@contextmanager
def escaped_output() -> Iterator[None]:
    """Control characters are shown as escapes, line breaks too. So print lines one by one."""
    out, err = (cast(TextIO, _EscapingStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


class StandardErrorHandler(logging.Handler):
    """Looks standard error up for each line, because a live progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(self.format(record)), file=sys.stderr)


@contextmanager
def progress() -> Iterator[Report]:
    """Bars in a terminal. In a log, a line for each quarter of each stage."""
    console = Console(file=getattr(sys.stderr, "unescaped", sys.stderr))
    tasks: dict[str, TaskID] = {}
    quarters: dict[str, int] = {}

    def as_bars(stage: str, share: float) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(printable(stage), total=1)
        bars.update(tasks[stage], completed=share)

    def as_lines(stage: str, share: float) -> None:
        if int(4 * share) > quarters.get(stage, 0):
            quarters[stage] = int(4 * share)
            print(f"{stage}: {share:.0%}", file=sys.stderr)

    if os.environ.get("LOCAL_RANK", "0") != "0":  # Under torchrun, one process a machine speaks.
        yield lambda stage, share: None
    elif console.is_terminal:
        columns = (
            TextColumn("{task.description}", markup=False),
            *Progress.get_default_columns()[1:],
        )
        bars = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        # Rich replaces standard error with a stream that obeys the colour codes sent to it.
        with bars, escaped_output():
            yield as_bars
    else:
        yield as_lines
