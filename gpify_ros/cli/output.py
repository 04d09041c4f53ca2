"""What the commands print: progress, warnings, and models and verdicts in plain words."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO, cast

from rich.console import Console
from rich.progress import Progress, TaskID, TextColumn

from gpify_ros.decision import Result, is_reserved
from gpify_ros.errors import listed, printable
from gpify_ros.parallel import ProgressCallback

if TYPE_CHECKING:
    from gpify_ros.model.manifest import Manifest

# The control characters that lay text out, by their place in one write: line breaks around it or
# before an indented line, and the moves of the cursor with which tqdm shows a download.
_LAYOUT = re.compile(r"(\A\n+|\n+\Z|\n(?=  )|\A\r|\A(?:\x1b\[A)+\Z)")

# A sound flow puts about one known photo in a thousand below its whole reference set.
COLLAPSED = 0.25
COIN_TOSS = 0.5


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
def progress() -> Iterator[ProgressCallback]:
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


def as_json_line(model_id: str, manifest: "Manifest") -> str:
    return json.dumps({"model_id": model_id} | manifest.model_dump(mode="json"))


def expectations(manifest: "Manifest") -> list[str]:
    """How far to trust a model."""
    lines, at_floor = _promise(manifest), manifest.evidence.known_at_floor
    if bare := manifest.photos_per_class.count(0):
        lines.append(f"Classes that have no photos, and so are never accepted: {bare}.")
    if reserved := list(filter(is_reserved, manifest.classes)):
        lines.append(f"Never accepted, because the name is no real class: {listed(reserved)}.")
    if manifest.recipe != "paper" or at_floor < COLLAPSED:
        return lines
    return [
        *lines,
        f"The flow has COLLAPSED: it finds {at_floor:.0%} of held-out photos of known classes "
        "wholly unfamiliar, and gives them the lowest confidence.",
        "It has memorised its few photos. Use the default recipe, or thousands of photos.",
    ]


def _promise(manifest: "Manifest") -> list[str]:
    evidence = manifest.evidence
    max_risk, share = f"{100 * evidence.goal.max_risk:g}%", evidence.goal.unknown_share
    accuracy = f"Accuracy: {evidence.accuracy:.1%} on {evidence.photos} held-out photos."
    if evidence.risk is None:
        supported = evidence.supported_max_risk
        other_way = f", or give --max-risk {supported:g}" if supported < COIN_TOSS else ""
        return [
            accuracy,
            f"Accepts: NOTHING. The photos cannot support a risk of {max_risk}.",
            f"Add more photos, of other objects and in other places{other_way}.",
        ]
    tested = share and evidence.unknown_photos
    unknown = f", and {evidence.unknown_accepted:.0%} of the unknown photos" if tested else ""
    stream = f"{100 * share:g}% of all frames show" if share else "no frame shows"
    easy = " that are as easy to tell apart as the classes" if share and not tested else ""
    lines = [
        accuracy,
        f"Accepts: about {evidence.known_accepted:.0%} of frames of known classes{unknown} "
        f"(threshold {manifest.threshold:.3f}).",
        f"Error among accepted frames: about {evidence.risk:.1%}, if {stream} unknown things"
        f"{easy}. That rests on {round(evidence.known_accepted * evidence.photos)} accepted "
        f"photos, and the goal is {max_risk}.",
    ]
    if not share:
        lines.append("This covers known classes only. It says nothing about unknown things.")
    if not evidence.unknown_photos:
        lines.append(
            "Unknown things: NONE were tested, and many that resemble a class may be accepted. "
            "Give --unknown photos of look-alikes that the robot could meet."
        )
    if evidence.guarantee is None:
        return [
            *lines,
            "These are estimates. New places, and unknown things that resemble a class, do worse.",
            "For a guarantee, run `gpify calibrate` with known and --unknown photos taken on site.",
        ]
    return [
        *lines,
        f"With probability {evidence.guarantee:.0%} that error is at most {max_risk}, if the "
        "photos are new to the model and are independent samples of what the robot will see.",
    ]


def verdict(result: Result) -> str:
    status = result.status.name.lower()
    if result.class_id < 0:
        return status
    return (
        f"{status:<15}  confidence {result.confidence:.3f}  "
        f"softmax {result.softmax_probability:.3f}  "
        f"Pr {result.in_distribution_probability:.3f}  {result.label}"
    )
