"""Judges the images of a snapshot or a fault, and compares them with clean ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from gpify_ros.evaluation.judging import score_batch
from gpify_ros.evaluation.scoreboard import Scoreboard
from gpify_ros.model.model import Model
from gpify_ros.model.result import Result
from gpify_ros.reports.pages import thumbnail
from gpify_ros.threads import threaded_map

FIELDS = ("confidence", "in_distribution_probability", "log_likelihood", "softmax_probability")
EXAMPLES = 4


@dataclass(frozen=True)
class Outcome:
    name: str
    count: int
    accepted: float | None
    """The share that the model accepts. None, as the next, if there are no images."""
    wrongly_accepted: float | None
    auroc: dict[str, float]
    """Of clean photos against these, by field of the message and by score."""


@dataclass
class Tally:
    columns: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    accepted: list[bool] = field(default_factory=list)
    right: list[bool] = field(default_factory=list)
    examples: list[tuple[str, Result, str]] = field(default_factory=list)
    """A picture, its result and its true class."""

    def add(
        self, images: Sequence[np.ndarray], labels: Sequence[int], model: Model, board: Scoreboard
    ) -> None:
        """The images are already cut to what the model judges."""
        examined = threaded_map(model.examine_framed, images, model.runtime.workers)
        results, features = zip(*examined, strict=True)
        for name in FIELDS:
            self.columns[name] += [getattr(result, name) for result in results]
        for name, values in score_batch(
            model, board, results, torch.tensor(np.stack(features))
        ).items():
            self.columns[name] += values.tolist()
        for image, result, label in zip(images, results, labels, strict=True):
            self.accepted.append(result.accepted)
            self.right.append(result.class_id == label)
            if len(self.examples) < EXAMPLES:
                self.examples.append((thumbnail(image, 224), result, model.classes[label]))

    def outcome(self, name: str, clean: "Tally") -> Outcome:
        if not self.accepted:
            return Outcome(name, 0, None, None, {})
        accepted, right = np.array(self.accepted), np.array(self.right)
        is_clean = [True] * len(clean.accepted) + [False] * len(accepted)
        auroc = {
            score: float(roc_auc_score(is_clean, clean.columns[score] + values))
            for score, values in self.columns.items()
        }
        shares = float(accepted.mean()), float((accepted & ~right).mean())
        return Outcome(name, len(accepted), *shares, auroc)
