"""Progress and warnings, on standard error."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TaskID

from gpify_ros.progress import Report


class StandardErrorHandler(logging.Handler):
    """Looks standard error up for each line, because a live progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


@contextmanager
def progress() -> Iterator[Report]:
    """Bars in a terminal. In a log, a line for each quarter of each stage."""
    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    quarters: dict[str, int] = {}

    def as_bars(stage: str, share: float) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=1)
        bars.update(tasks[stage], completed=share)

    def as_lines(stage: str, share: float) -> None:
        if int(4 * share) > quarters.get(stage, 0):
            quarters[stage] = int(4 * share)
            print(f"{stage}: {share:.0%}", file=sys.stderr)

    if os.environ.get("LOCAL_RANK", "0") != "0":  # Under torchrun, one process a machine speaks.
        yield lambda stage, share: None
    elif console.is_terminal:
        with Progress(console=console, transient=True, redirect_stdout=False) as bars:
            yield as_bars
    else:
        yield as_lines
