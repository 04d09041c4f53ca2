"""Evaluates a model on photos, and writes the tables and the report."""

from collections.abc import Sequence
from pathlib import Path

from gpify_ros.dataset import with_own_unknowns
from gpify_ros.destination import check_outside
from gpify_ros.evaluation.judging import judge_trial
from gpify_ros.evaluation.report.page import render_page
from gpify_ros.evaluation.scoreboard import Scoreboard
from gpify_ros.evaluation.summary import Summary, summarise
from gpify_ros.evaluation.tables import photo_rows, score_rows
from gpify_ros.evaluation.trial import gather_trial
from gpify_ros.model.folder import read_model
from gpify_ros.model.model import Model
from gpify_ros.model.scenes import scene_numbers, stored_bank
from gpify_ros.progress import Report
from gpify_ros.reports.folder import ReportFolder
from gpify_ros.reports.tables import write_csv

SCORES, PHOTOS = "scores.csv", "photos.csv"


def evaluate_model(
    folder: Path,
    known: Path,
    unknown: Sequence[Path],
    output: Path,
    *,
    unknown_share: float | None = None,
    quick: bool = False,
    device: str = "auto",
    report: Report = lambda stage, share: None,
) -> Summary:
    stored, unknown = read_model(folder), with_own_unknowns(known, unknown)
    manifest = stored.manifest
    goal = manifest.evidence.goal.for_photos(bool(unknown), unknown_share)
    check_outside(output, known)
    files = ReportFolder(output, "evaluation", [SCORES, PHOTOS])
    trial = gather_trial(known, unknown, manifest.classes, report, stored.trained_on)
    model = Model(stored, device, fast=True, bulk=True)
    scoreboard = Scoreboard.of(stored, model, quick=quick, report=report)
    judged = judge_trial(model, scoreboard, trial, report)
    roots, bank = [known, *unknown], stored_bank(stored)
    scenes = scene_numbers(trial.paths, roots, trial.labels, judged.final_features, bank)
    summary = summarise(judged, scenes, model, goal.unknown_share, files.format)
    with files.staged() as staged:
        write_csv(staged / SCORES, score_rows(summary))
        write_csv(staged / PHOTOS, photo_rows(judged, manifest.classes))
        files.write(staged, summary, render_page(summary, judged, manifest.classes))
    return summary
