"""The photos that a model is evaluated on, and its predictions for them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gpify_ros.data.dataset import UNKNOWN, Dataset, scan_known, scan_unknown
from gpify_ros.decision import Result, Status
from gpify_ros.errors import InputError
from gpify_ros.evaluation.baselines import GPIFY_ROWS, ScoreTable
from gpify_ros.evaluation.metrics import Kind
from gpify_ros.model.model import Model, predict_photos
from gpify_ros.parallel import ProgressCallback

_log = logging.getLogger(__name__)

_FIELDS = ("class_id", "status", "softmax_probability", "in_distribution_probability", "confidence")


@dataclass(frozen=True)
class EvalSet:
    """One entry for each distinct photo, with the known ones first."""

    paths: tuple[Path, ...]
    labels: np.ndarray
    classes: np.ndarray
    """A known photo's class name. For an unknown one, its folder under `--unknown`."""
    unknown_sets: dict[str, np.ndarray]
    """For each `--unknown` folder, which photos it holds."""
    left_out: int
    """How many photos the model was trained on."""

    @property
    def known(self) -> np.ndarray:
        return np.asarray(self.labels != UNKNOWN)


def load_eval_set(
    known: Path,
    unknown: Sequence[Path],
    classes: tuple[str, ...],
    report: ProgressCallback,
    is_trained_on: Callable[[Dataset], Iterable[bool]] = lambda photos: (),
) -> EvalSet:
    dataset = scan_known(known, classes, report)
    entries = {
        digest: (path, label, classes[label])
        for digest, path, label in zip(dataset.digests, dataset.paths, dataset.labels, strict=True)
    }
    members, trained_on = {}, set(compress(dataset.digests, is_trained_on(dataset)))
    for folder in unknown:
        found = scan_unknown([folder], dataset, report)
        members[str(folder)] = set(found.digests)
        trained_on |= set(compress(found.digests, is_trained_on(found)))
        for digest, path in zip(found.digests, found.paths, strict=True):
            home = folder.joinpath(*path.relative_to(folder).parts[:-1][:1])
            entries.setdefault(digest, (path, UNKNOWN, str(home)))

    for name, digests in ((str(known), set(dataset.digests)), *members.items()):
        if digests <= trained_on:
            raise InputError(f"the model was trained on every photo in {name}: give new photos")
    kept = {digest: entry for digest, entry in entries.items() if digest not in trained_on}
    if left_out := len(entries) - len(kept):
        first = next(entry[0] for digest, entry in entries.items() if digest in trained_on)
        _log.warning(
            "Photos that the model was trained on are left out: %d, as %s.", left_out, first
        )
    paths, labels, names = zip(*kept.values(), strict=True)
    sets = {name: np.array([d in digests for d in kept]) for name, digests in members.items()}
    return EvalSet(paths, np.array(labels), np.array(names, dtype=object), sets, left_out)


@dataclass(frozen=True)
class Predictions:
    """An array for each of some fields of `Result`, and for each score."""

    eval_set: EvalSet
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
        return kinds_of(self.class_id, self.eval_set)


def kinds_of(class_id: np.ndarray, eval_set: EvalSet) -> np.ndarray:
    answers = np.where(class_id == eval_set.labels, Kind.RIGHT, Kind.WRONG)
    return np.where(eval_set.known, answers, Kind.UNKNOWN)


def score_batch(
    model: Model, score_table: ScoreTable, results: Sequence[Result], features: Tensor
) -> dict[str, np.ndarray]:
    """Every score. The model's own is the confidence that its runtime gave."""
    logits, _ = model.scorer.logits_and_log_likelihood(features)
    final = features[:, -model.manifest.feature_widths[-1] :]
    scores = {name: values.numpy().copy() for name, values in score_table(final, logits).items()}
    return scores | {
        GPIFY_ROWS[model.manifest.reference]: np.array([r.confidence for r in results])
    }


def predict_eval_set(
    model: Model, score_table: ScoreTable, eval_set: EvalSet, report: ProgressCallback
) -> Predictions:
    fields, scores, final = defaultdict(list), defaultdict(list), []
    for results, features in predict_photos(model, eval_set.paths, report):
        for name, values in score_batch(model, score_table, results, features).items():
            scores[name].append(values)
        final.append(features[:, -model.manifest.feature_widths[-1] :].clone())
        for name in _FIELDS:
            fields[name].append(np.array([getattr(result, name) for result in results]))
    return Predictions(
        eval_set,
        **{name: np.concatenate(parts) for name, parts in fields.items()},
        scores={name: np.concatenate(parts) for name, parts in scores.items()},
        own_score=GPIFY_ROWS[model.manifest.reference],
        final_features=torch.cat(final),
    )
