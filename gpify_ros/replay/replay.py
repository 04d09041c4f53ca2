"""Replays bags, and writes the results, the tables and the report."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpify_ros.data.bags import (
    RESULTS_SUFFIX,
    Bag,
    Recording,
    check_apart,
    choose_camera,
    find_recordings,
    for_each_bag,
    safe_name,
)
from gpify_ros.data.labels import labels_for, read_label_file, share_out, with_classes
from gpify_ros.decision import Status
from gpify_ros.gate.stamps import SECOND
from gpify_ros.gate.state_machine import WAYS_OUT, Reason
from gpify_ros.model.model import Model
from gpify_ros.model.store import read_model
from gpify_ros.parallel import ProgressCallback
from gpify_ros.replay import plots
from gpify_ros.replay.player import COLUMNS, Player
from gpify_ros.replay.result_bag import result_bag
from gpify_ros.replay.scoring import Scores, Trace, score
from gpify_ros.reports import ReportFolder, csv_rows, percent, render
from gpify_ros.settings import GateSettings, read_settings

_log = logging.getLogger(__name__)
FRAMES = "frames.csv"
# For the pictures of stops, over all the bags.
PICTURE_BYTES = 6_000_000


@dataclass(frozen=True)
class Figures:
    frames: int
    dropped: int
    accepted: int
    ambiguous: int
    unfamiliar: int
    bad_images: int
    inference_errors: int
    other_declines: dict[str, int]
    """Frames with any other status, by its name."""
    seconds: float
    stops: int
    gate_seconds: dict[str, float]
    """How long the gate was open, and locked for each reason."""
    labels: Scores | None


@dataclass(frozen=True)
class _Source:
    bag: str
    topic: str
    results: str
    """The folder of the bag of verdicts."""
    notes: list[str]


@dataclass(frozen=True)
class BagSummary(Figures, _Source):
    pass


@dataclass(frozen=True)
class _Run:
    format: str
    model_id: str
    threshold: float
    latency: float
    max_rate: float
    gate: dict[str, Any]


@dataclass(frozen=True)
class Summary(Figures, _Run):
    """Its figures are over all the bags that could be replayed."""

    bags: list[BagSummary]
    failed: dict[str, str]


def figures(traces: Sequence[Trace], model: Model, gate: GateSettings) -> Figures:
    def count(status: Status) -> int:
        return sum(int((trace.frames["status"] == status).sum()) for trace in traces)

    seconds: Counter[str] = Counter()
    for start, end, change in (stretch for trace in traces for stretch in trace.stretches()):
        seconds[change.reason.name.lower()] += end - start  # type: ignore[assignment]
    allowed = set(filter(gate.allows, model.classes))
    labelled = any(trace.labels.spans for trace in traces)
    return Figures(
        frames=sum(len(trace.frames) + trace.dropped for trace in traces),
        dropped=sum(trace.dropped for trace in traces),
        accepted=count(Status.ACCEPTED),
        ambiguous=count(Status.AMBIGUOUS),
        unfamiliar=count(Status.UNFAMILIAR),
        bad_images=count(Status.BAD_IMAGE),
        inference_errors=count(Status.INFERENCE_ERROR),
        other_declines={
            each.name.lower(): count(each)
            for each in Status
            if each >= Status.BLANK and count(each)
        },
        seconds=sum(trace.length for trace in traces),
        stops=sum(len(trace.stops) for trace in traces),
        gate_seconds={name: round(value, 3) for name, value in seconds.most_common() if value},
        labels=score(traces, model.classes, allowed) if labelled else None,
    )


def describe(figures: Figures) -> Iterator[str]:
    """Three lines on the frames, the mistakes and the gate. Then what to do, and the details."""
    scores, locked = figures.labels, dict(figures.gate_seconds)
    opened = locked.pop("open", 0)
    yield f"Accepted: {figures.accepted} of {figures.frames} frames."
    if scores is None:
        yield "Wrong accepts: unknown, because the frames have no labels."
    elif scores.risk is None:
        yield "Wrong accepts: unknown, because no labelled frame was accepted."
    else:
        share = percent(scores.risk)
        yield f"Wrong accepts: {scores.wrong_accepts}, which is {share} of labelled accepts."
    yield f"Gate: open for {opened:.1f} of {figures.seconds:.1f} s. Stops: {figures.stops}."
    yield f"Next: {_next_step(figures, locked)}."
    others = {
        "ambiguous": figures.ambiguous,
        "unfamiliar": figures.unfamiliar,
        **figures.other_declines,
        "bad images": figures.bad_images,
        "inference errors": figures.inference_errors,
        "dropped": figures.dropped,
    }
    if counts := [f"{name} {count}" for name, count in others.items() if count]:
        yield f"The other frames: {', '.join(counts).replace('_', ' ')}."
    if reasons := [f"{name} {time:.1f} s" for name, time in locked.items()]:
        yield f"Why the gate was locked: {', '.join(reasons).replace('_', ' ')}."
    if scores:
        yield from _against_labels(scores)


def _next_step(figures: Figures, locked: dict[str, float]) -> str:
    scores = figures.labels
    if scores and scores.wrong_accepts:
        return "look at the report's worst accepted frames, and train with photos like them"
    faults = [reason for name in locked if (reason := Reason[name.upper()]) in WAYS_OUT]
    if faults and "open" not in figures.gate_seconds:
        return f"find out why the gate never opened. {faults[0].name}: {WAYS_OUT[faults[0]]}"
    if not figures.accepted:
        return "check the model and the topic, or train with frames from this camera"
    if scores is None:
        return "give --labels to find out whether the accepted frames are right"
    if scores.needless_stops or scores.risk is None:
        return "look at the report's stops, and add frames like them with `gpify extract`"
    return "replay bags from other days and places, then run `gpify calibrate` on site"


def _against_labels(scores: Scores) -> Iterator[str]:
    yield f"Labelled frames: {scores.labelled_frames}. Brackets above hold a 95% interval."
    yield f"The gate was open on a wrong label for {scores.wrongly_open_seconds:.1f} s."
    if scores.open_share is not None:
        yield f"It was open for {scores.open_share:.0%} of the time that showed an allowed class."
        per_hour = f"{scores.needless_stops_per_hour:.0f} an hour"
        yield f"Needless stops: {scores.needless_stops}, which is {per_hour}."
    if (lock := scores.time_to_lock).ranges:
        stopped_for = lock.ranges - lock.never_locked
        yield f"It was locked for {stopped_for} of the {lock.ranges} unknown or forbidden things."
        if lock.worst_seconds is not None:
            usual, worst = f"{lock.median_seconds:.2f} s", f"{lock.worst_seconds:.2f} s"
            yield f"If it was open, it usually locked in {usual}, and at worst in {worst}."


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 2), 60)
    return f"{minutes:.0f}:{rest:05.2f}"


def replay_bags(
    model_folder: Path,
    bags: Sequence[Path],
    output: Path,
    *,
    topic: str | None = None,
    labels: Path | None = None,
    settings: Sequence[Path] = (),
    latency: float = 0.0,
    device: str = "auto",
    report: ProgressCallback = lambda stage, share: None,
) -> Summary:
    stored, recordings = read_model(model_folder), find_recordings(bags)
    classifier, gate = read_settings(*settings)
    classes = stored.manifest.classes
    rows = share_out(with_classes(read_label_file(labels), classes) if labels else [], recordings)
    names = _result_names(recordings)
    check_apart(output, recordings)
    folder = ReportFolder(output, "replay", [FRAMES, *names.values()])
    if strays := gate.labels_outside(classes):
        _log.warning("allowed_labels has %s, which the model lacks.", strays)
    model = Model(stored, device, fast=True, bulk=True)
    model.set_threshold(classifier.threshold or None)
    if model.threshold < (own := stored.manifest.threshold):
        _log.warning("The settings lower the threshold from %.3f to %.3f.", own, model.threshold)

    with folder.staged() as staged:
        with csv_rows(staged / FRAMES) as write_row:
            write_row(COLUMNS)
            player = Player(model, classifier, gate, latency, write_row, report)

            def play(recording: Recording, bag: Bag) -> tuple[BagSummary, Trace]:
                camera, truth = choose_camera(bag, topic), labels_for(bag, rows[recording])
                trace = Trace(truth, (bag.end - bag.start) / SECOND, PICTURE_BYTES // len(names))
                with result_bag(staged / names[recording]) as results:
                    notes = player.play(bag, camera, trace, results)
                notes += [*bag.notes, *filter(None, [trace.first_failure])]
                counted = vars(figures([trace], model, gate))
                return BagSummary(str(bag.path), camera, names[recording], notes, **counted), trace

            played, failed = for_each_bag(recordings, play)
        summary = Summary(
            format=folder.format,
            model_id=model.model_id,
            threshold=model.threshold,
            latency=latency,
            max_rate=classifier.max_rate,
            gate=gate.model_dump(mode="json"),
            **vars(figures([trace for _, trace in played], model, gate)),
            bags=[each for each, _ in played],
            failed=failed,
        )
        shown = {
            "played": played,
            "classes": classes,
            "plots": plots,
            "describe": describe,
            "clock": clock,
        }
        folder.write(staged, summary, render("replay", summary=summary, **shown))
    return summary


def _result_names(recordings: Sequence[Recording]) -> dict[Recording, str]:
    names = [safe_name(recording.name) for recording in recordings]
    if len(set(map(str.lower, names))) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return {each: name + RESULTS_SUFFIX for each, name in zip(recordings, names, strict=True)}
