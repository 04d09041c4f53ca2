"""Replays bags, and writes the results, the tables and the report."""

import logging
from collections.abc import Sequence
from pathlib import Path

from gpify_ros.bags.bag import Bag
from gpify_ros.bags.cameras import choose_camera
from gpify_ros.bags.each import check_apart, for_each_bag
from gpify_ros.bags.finding import RESULTS_SUFFIX, Recording, find_recordings, safe_name
from gpify_ros.bags.label_file import read_label_file
from gpify_ros.bags.labels import labels_for, share_out, with_classes
from gpify_ros.model.folder import read_model
from gpify_ros.model.model import Model
from gpify_ros.parameter_files import read_settings
from gpify_ros.progress import Report
from gpify_ros.replay import plots, wording
from gpify_ros.replay.player import COLUMNS, Player
from gpify_ros.replay.result_bag import result_bag
from gpify_ros.replay.summary import BagSummary, Summary, figures
from gpify_ros.replay.trace import Trace
from gpify_ros.reports.folder import ReportFolder
from gpify_ros.reports.pages import render
from gpify_ros.reports.tables import csv_rows
from gpify_ros.times import SECOND

_log = logging.getLogger(__name__)
FRAMES = "frames.csv"
# For the pictures of stops, over all the bags.
PICTURE_BYTES = 6_000_000


def replay_bags(
    model_folder: Path,
    bags: Sequence[Path],
    output: Path,
    *,
    topic: str | None = None,
    labels: Path | None = None,
    settings: Path | None = None,
    latency: float = 0.0,
    device: str = "auto",
    report: Report = lambda stage, share: None,
) -> Summary:
    stored, recordings = read_model(model_folder), find_recordings(bags)
    classifier, gate = read_settings(settings)
    classes = stored.manifest.classes
    rows = share_out(with_classes(read_label_file(labels), classes) if labels else [], recordings)
    names = _result_names(recordings)
    check_apart(output, recordings)
    folder = ReportFolder(output, "replay", [FRAMES, *names.values()])
    if strays := gate.labels_outside(classes):
        _log.warning("allowed_labels has %s, which the model lacks.", strays)
    model = Model(stored, device, fast=True, bulk=True)
    model.set_threshold(classifier.threshold or None)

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
        shown = {"played": played, "classes": classes, "plots": plots, "wording": wording}
        folder.write(staged, summary, render(__package__, summary=summary, **shown))
    return summary


def _result_names(recordings: Sequence[Recording]) -> dict[Recording, str]:
    names = [safe_name(recording.name) for recording in recordings]
    if len(set(map(str.lower, names))) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return {each: name + RESULTS_SUFFIX for each, name in zip(recordings, names, strict=True)}
