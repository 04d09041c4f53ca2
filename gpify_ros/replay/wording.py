"""A replay in plain words, for the terminal and the report."""

from collections.abc import Iterator

from gpify_ros.replay.scoring import Scores
from gpify_ros.replay.summary import Figures
from gpify_ros.reports.estimate import percent


def describe(figures: Figures) -> Iterator[str]:
    counts = {
        "accepted": figures.accepted,
        "ambiguous": figures.ambiguous,
        "unfamiliar": figures.unfamiliar,
        **{name.replace("_", " "): count for name, count in figures.other_declines.items()},
        "bad images": figures.bad_images,
        "inference errors": figures.inference_errors,
        "dropped": figures.dropped,
    }
    parts = ", ".join(f"{name} {n}" for name, n in counts.items() if n or name == "accepted")
    yield f"Frames: {figures.frames} in {figures.seconds:.1f} s. Of those, {parts}."
    locked = dict(figures.gate_seconds)
    opened = locked.pop("open", 0)
    reasons = ", ".join(f"{name.replace('_', ' ')} {time:.1f} s" for name, time in locked.items())
    yield f"Gate: open for {opened:.1f} s. Stops: {figures.stops}. Locked: {reasons or '0 s'}."
    if figures.labels:
        yield from _against_labels(figures.labels)


def _against_labels(scores: Scores) -> Iterator[str]:
    yield f"Labelled frames: {scores.labelled_frames}."
    if scores.risk:
        share = percent(scores.risk)
        yield f"Wrong accepts: {scores.wrong_accepts}, which is {share} of labelled accepts."
    else:
        yield "None of them is accepted, so the risk is unknown."
    yield f"The gate was open on a wrong label for {scores.wrongly_open_seconds:.1f} s."
    if scores.open_share is not None:
        yield (
            f"On allowed classes it was open {scores.open_share:.0%} of the time. Needless stops: "
            f"{scores.needless_stops}, or {scores.needless_stops_per_hour:.0f} an hour."
        )
    if (lock := scores.time_to_lock).ranges:
        delay = ""
        if lock.worst_seconds is not None:
            times = f"median {lock.median_seconds:.2f} s, worst {lock.worst_seconds:.2f} s"
            delay = f" Time to lock: {times}."
        yield (
            f"Unknown or forbidden things: {lock.ranges}. Met with the gate locked: "
            f"{lock.already_locked}. Never locked for: {lock.never_locked}.{delay}"
        )


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 2), 60)
    return f"{minutes:.0f}:{rest:05.2f}"
