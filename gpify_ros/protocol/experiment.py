"""One trained backbone's table of scores, and its column of the adversarial table."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from gpify_ros.confidence.bank import Bank
from gpify_ros.confidence.cuda import full_float32
from gpify_ros.confidence.linear_head import origin
from gpify_ros.confidence.paper import PaperGPify
from gpify_ros.confidence.paper_recipe import fit_flow
from gpify_ros.evaluation.attacks.attacker import MISCLASSIFIED, SURE, Attacker
from gpify_ros.evaluation.metrics import Kind, Ranking
from gpify_ros.evaluation.scoreboard import Scoreboard
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.bim import Budget, bim
from gpify_ros.model.framing import network_input
from gpify_ros.model.manifest import Schedule
from gpify_ros.model.probes import FrameProbes
from gpify_ros.model.weights import Weights
from gpify_ros.progress import Report, tracked
from gpify_ros.protocol import published
from gpify_ros.protocol.split import Split
from gpify_ros.training.features import extract_features

COLUMNS = ("auroc_right_wrong", "auroc_right_unknown", "auroc_known_unknown")


@dataclass(frozen=True)
class ScoreRow:
    """AUROC in percent, for each of `COLUMNS`."""

    measured: list[float | None]
    published: tuple[float, ...] | None


@dataclass(frozen=True)
class Snapshot:
    count: int
    gpify: float | None
    pr: float | None
    published: float | None


@dataclass(frozen=True)
class Findings:
    backbone: str
    size: int
    schedule: dict[str, Any]
    accuracy: float
    sample_std: float
    known_at_floor: float
    """The share of test photos whose `Pr` is 0."""
    scores: dict[str, ScoreRow]
    attacked: int
    snapshots: dict[str, Snapshot]


@dataclass(frozen=True)
class Experiment:
    split: Split
    budget: Budget
    max_attacks: int
    seed: int
    device: torch.device

    def findings(
        self, backbone: Backbone, head: nn.Linear, schedule: Schedule, report: Report
    ) -> Findings:
        flow, test, name = self.split.flow, self.split.test, backbone.spec.name
        paths = flow.paths + test.paths + self.split.unknown.paths
        weights, probes = Weights.of(backbone), FrameProbes.record(backbone)
        features = extract_features(
            paths, weights, probes, self.device, report, views=1, reduced=False
        )
        for_flow, scored = features[:, 0].tensor_split([len(flow.paths)])
        bank = Bank(for_flow, head(for_flow), torch.tensor(flow.labels), origin(head))
        fitting = partial(report, "Fitting the paper's flow")
        scorer = fit_flow(bank.features, bank.logits, bank.right, self.seed, self.device, fitting)
        scorer.head = head
        board = Scoreboard(
            bank, scorer, quick=False, seed=self.seed, device=self.device, report=report
        )
        clean = scored[: len(test.paths)]
        right = head(clean).argmax(-1).numpy() == test.labels
        kinds = np.full(len(scored), Kind.UNKNOWN)
        kinds[: len(right)] = np.where(right, Kind.RIGHT, Kind.WRONG)
        scores = board(scored, head(scored))
        rows = {
            score: ScoreRow(_aurocs(scores[score], kinds), published.scod(name, score))
            for score in dict.fromkeys([*published.SCORES, *scores])
        }
        victims = np.random.default_rng(self.seed).permutation(np.flatnonzero(right))
        victims = victims[: self.max_attacks]
        attacked = self._attack(backbone, scorer, victims, report)
        return Findings(
            backbone=name,
            size=backbone.preprocessing.size,
            schedule=schedule.model_dump(),
            accuracy=float(right.mean()),
            sample_std=scorer.sample_std.item(),
            known_at_floor=(scorer(clean).in_distribution_probability == 0).float().mean().item(),
            scores=rows,
            attacked=len(victims),
            snapshots={
                snapshot: _snapshot(scorer, clean, attacked[snapshot], name, snapshot)
                for snapshot in (MISCLASSIFIED, *SURE)
            },
        )

    def _attack(
        self, backbone: Backbone, scorer: PaperGPify, victims: np.ndarray, report: Report
    ) -> dict[str, list[Tensor]]:
        """The features of the images that reach each snapshot."""
        attacker, test = Attacker(backbone, scorer, self.device), self.split.test
        found = defaultdict(list)
        starts = range(0, len(victims), size := attacker.batch)
        for start in tracked(starts, len(starts), "Attacking", report):
            batch = victims[start : start + size]
            frames = [network_input(test.paths[i], backbone.preprocessing) for i in batch]
            pixels = torch.from_numpy(np.stack(frames)).to(self.device)
            labels = torch.tensor([test.labels[i] for i in batch], device=self.device)
            for snapshot, _, images in bim(attacker.fool_softmax, pixels, labels, self.budget):
                with full_float32(self.device):
                    found[snapshot].append(attacker.backbone(images).cpu())
        return found


def _aurocs(scores: Tensor, kinds: np.ndarray) -> list[float | None]:
    metrics = Ranking(scores.numpy(), kinds).metrics()
    return [None if np.isnan(metrics[name]) else 100 * float(metrics[name]) for name in COLUMNS]


def _snapshot(
    scorer: PaperGPify, clean: Tensor, attacked: list[Tensor], backbone: str, name: str
) -> Snapshot:
    theirs = published.adversarial(backbone, name)
    if not attacked:
        return Snapshot(0, None, None, theirs)
    scores = scorer(features := torch.cat([clean, *attacked]))
    is_clean = np.arange(len(features)) < len(clean)
    gpify, pr = (
        100 * float(roc_auc_score(is_clean, values))
        for values in (scores.confidence, scores.in_distribution_probability)
    )
    return Snapshot(len(features) - len(clean), gpify, pr, theirs)
