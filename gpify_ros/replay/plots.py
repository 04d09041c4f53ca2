"""The replay's charts. They hold no user's text: the page has the key to the colours."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgba
from matplotlib.figure import Figure

from gpify_ros.decision import Status
from gpify_ros.gate.state_machine import Reason
from gpify_ros.replay.scoring import Scores, Trace
from gpify_ros.reports import BLUE, GREEN, ORANGE, PINK, RED

COLUMNS = 1400
UNKNOWN_COLOUR = "#222222"
_PALETTE = [c for name in ("tab10", "tab20b") for c in colormaps[name].colors]  # type: ignore[attr-defined]


def class_colour(number: int) -> str:
    return to_hex(_PALETTE[number % len(_PALETTE)])


def timeline(trace: Trace, classes: Sequence[str], threshold: float) -> Figure:
    """One column stands for many frames in a long bag, and shows their range."""
    figure = Figure((10, 4.4), layout="constrained")
    heights = (1.5 if trace.labels.spans else 1, 2, 2)
    strips, upper, lower = figure.subplots(3, sharex=True, height_ratios=heights)
    length, frames = max(trace.length, 0.1), trace.frames
    rows = _strips(trace, classes, (np.arange(COLUMNS) + 0.5) * length / COLUMNS)
    extent = (0, length, len(rows) - 0.5, -0.5)
    strips.imshow(np.stack(list(rows.values())), aspect="auto", extent=extent, interpolation="none")
    strips.hlines(np.arange(1, len(rows)) - 0.5, 0, length, "white", lw=3)
    strips.set_yticks(range(len(rows)), list(rows))
    frames = frames[frames["class_id"] >= 0]
    starts = np.unique((frames["time"] * COLUMNS / length).astype(int), return_index=True)[1]
    for axes, field, name, colour in (
        (upper, "softmax", "Softmax", ORANGE),
        (upper, "pr", "Pr", PINK),
        (lower, "confidence", "Confidence", BLUE),
    ):
        low, high = (
            extreme.reduceat(frames[field], starts) for extreme in (np.minimum, np.maximum)
        )
        times = frames["time"][starts]
        axes.fill_between(times, low, high, color=colour, alpha=0.4, linewidth=0)
        marker = "." if len(starts) < 100 else ""
        axes.plot(times, low, color=colour, lw=1, marker=marker, label=name)
    if threshold <= 1:
        lower.axhline(threshold, color="black", linestyle=":", label="Threshold")
    for axes in (upper, lower):
        axes.set(ylim=(-0.04, 1.04), xlim=(0, length))
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    lower.set(xlabel="Seconds from the bag's first message")
    return figure


def _strips(trace: Trace, classes: Sequence[str], times: np.ndarray) -> dict[str, np.ndarray]:
    colours = {name: to_rgba(class_colour(number)) for number, name in enumerate(classes)}
    clear, rows = (0, 0, 0, 0), {}
    if trace.labels.spans:
        truths = map(trace.labels.at, times)
        unknown = to_rgba(UNKNOWN_COLOUR)
        rows["Truth"] = np.array([colours.get(t, unknown) if t else clear for t in truths])
    newest = np.searchsorted(trace.frames["time"], times, "right") - 1
    shown = trace.frames[newest.clip(0)] if len(trace.frames) else np.zeros(0, trace.frames.dtype)
    rows["Label"] = np.zeros((len(times), 4))
    if len(shown):
        rows["Label"] = np.array([*colours.values(), clear])[shown["class_id"].astype(int)]
        rows["Label"][:, 3] *= np.where(shown["status"] == Status.ACCEPTED, 1, 0.2) * (newest >= 0)
    change = np.searchsorted([each.time for each in trace.changes], times, "right") - 1
    opened = np.array([each.reason == Reason.OPEN for each in trace.changes])[change]
    # A stop that is shorter than a column must still show.
    opened[np.searchsorted(times, [stop.time for stop in trace.stops]).clip(max=COLUMNS - 1)] = (
        False
    )
    rows["Gate"] = np.where(opened[:, None], to_rgba(GREEN), to_rgba(RED))
    return rows


def trade_off(scores: Scores, threshold: float) -> Figure:
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    kept = [
        (t.threshold, 100 * t.known_accepted)
        for t in scores.trade_off
        if t.known_accepted is not None
    ]
    axes.plot(*np.reshape(kept, (-1, 2)).T, color=BLUE, label="Known frames accepted")
    risks = [
        (t.threshold, t.risk.value, t.risk.low, t.risk.high) for t in scores.trade_off if t.risk
    ]
    at, value, low, high = (np.reshape(risks, (-1, 4)) * (1, 100, 100, 100)).T
    axes.plot(at, value, color=RED, label="Accepted frames that are wrong")
    axes.fill_between(at, low, high, color=RED, alpha=0.15, linewidth=0)
    if threshold <= 1:
        axes.axvline(threshold, color="black", linestyle=":", label="Threshold in use")
    axes.set(xlabel="Threshold", ylabel="%", ylim=(-2, 102))
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    return figure
