"""Evaluates a model on photos, and writes the tables and the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import safetensors.torch

from gpify_ros.confidence.bank import Bank
from gpify_ros.confidence.evidence import Goal
from gpify_ros.destination import check_outside
from gpify_ros.evaluation.judging import judge_trial
from gpify_ros.evaluation.output import check_output, write_output
from gpify_ros.evaluation.scoreboard import Scoreboard
from gpify_ros.evaluation.summary import Summary, summarise
from gpify_ros.evaluation.trial import gather_trial
from gpify_ros.model.folder import read_model
from gpify_ros.model.model import Model
from gpify_ros.progress import Report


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
    stored = read_model(folder)
    manifest = stored.manifest
    goal = manifest.evidence.goal
    if unknown_share is None:
        unknown_share = goal.unknown_share or Goal.unknown_share
    goal = replace(goal, unknown_share=unknown_share)
    check_outside(output, known)
    check_output(output)
    trial = gather_trial(known, unknown, manifest.classes, stored.trained_on(), report)
    model = Model(stored, device, fast=True, bulk=True)
    bank = Bank(**safetensors.torch.load(stored.parts["bank"]))
    scoreboard = Scoreboard(
        bank, model.scorer, quick=quick, seed=manifest.seed, device=model.device, report=report
    )
    judged = judge_trial(model, scoreboard, trial, report)
    summary = summarise(judged, model, goal.unknown_share)
    write_output(output, summary, judged, manifest.classes)
    return summary
