"""Runs a model over photos once, and keeps a few numbers for each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpify_ros.evaluation.metrics import Kind
from gpify_ros.evaluation.scoreboard import GPIFY_ROWS, Scoreboard
from gpify_ros.evaluation.trial import Trial
from gpify_ros.model.examining import examine_photos
from gpify_ros.model.model import Model
from gpify_ros.model.result import Result, Status
from gpify_ros.progress import Report

_FIELDS = ("class_id", "status", "softmax_probability", "in_distribution_probability", "confidence")


@dataclass(frozen=True)
class Judged:
    """An array for each of some fields of `Result`, and for each score."""

    trial: Trial
    class_id: np.ndarray
    status: np.ndarray
    softmax_probability: np.ndarray
    in_distribution_probability: np.ndarray
    confidence: np.ndarray
    scores: dict[str, np.ndarray]
    own_score: str
    """The row of `scores` that is the model's confidence."""
    final_features: Tensor

    @property
    def accepted(self) -> np.ndarray:
        return np.asarray(self.status == Status.ACCEPTED)

    @property
    def kinds(self) -> np.ndarray:
        return kinds_of(self.class_id, self.trial)


def kinds_of(class_id: np.ndarray, trial: Trial) -> np.ndarray:
    answers = np.where(class_id == trial.labels, Kind.RIGHT, Kind.WRONG)
    return np.where(trial.known, answers, Kind.UNKNOWN)


def score_batch(
    model: Model, scoreboard: Scoreboard, results: Sequence[Result], features: Tensor
) -> dict[str, np.ndarray]:
    """Every score. The model's own is the confidence that its runtime gave."""
    logits, _ = model.scorer.logits_and_log_likelihood(features)
    final = features[:, -model.manifest.feature_widths[-1] :]
    scores = {name: values.numpy().copy() for name, values in scoreboard(final, logits).items()}
    return scores | {
        GPIFY_ROWS[model.manifest.reference]: np.array([r.confidence for r in results])
    }


def judge_trial(model: Model, scoreboard: Scoreboard, trial: Trial, report: Report) -> Judged:
    fields, scores, final = defaultdict(list), defaultdict(list), []
    for results, features in examine_photos(model, trial.paths, report):
        for name, values in score_batch(model, scoreboard, results, features).items():
            scores[name].append(values)
        final.append(features[:, -model.manifest.feature_widths[-1] :].clone())
        for name in _FIELDS:
            fields[name].append(np.array([getattr(result, name) for result in results]))
    return Judged(
        trial,
        **{name: np.concatenate(parts) for name, parts in fields.items()},
        scores={name: np.concatenate(parts) for name, parts in scores.items()},
        own_score=GPIFY_ROWS[model.manifest.reference],
        final_features=torch.cat(final),
    )
