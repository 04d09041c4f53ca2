"""One trained backbone's results in the paper's experiments, and the photos that they use."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

from gpify_ros.confidence.cuda_graph import full_float32
from gpify_ros.confidence.evidence import MIN_PER_CLASS
from gpify_ros.confidence.examples import FeatureBank, origin
from gpify_ros.confidence.paper_recipe import fit_flow
from gpify_ros.confidence.scorer import PaperScorer
from gpify_ros.data.dataset import Dataset, class_folders, distinct_photos
from gpify_ros.errors import InputError
from gpify_ros.evaluation.attack import MISCLASSIFIED, SURE, Attacker
from gpify_ros.evaluation.baselines import ScoreTable
from gpify_ros.evaluation.metrics import Kind, Ranking
from gpify_ros.images.photos import find_photos
from gpify_ros.images.preprocessing import network_input
from gpify_ros.model.backbone import Backbone, Weights
from gpify_ros.model.bim import Budget, bim
from gpify_ros.model.manifest import Schedule
from gpify_ros.paper import published
from gpify_ros.parallel import ProgressCallback, tracked
from gpify_ros.runtimes.validation import FrameProbes
from gpify_ros.training.features import extract_features

COLUMNS = ("auroc_right_wrong", "auroc_right_unknown", "auroc_known_unknown")


@dataclass(frozen=True)
class Sizes:
    known_classes: int
    unknown_classes: int
    flow_photos: int
    test_photos: int


@dataclass(frozen=True)
class Split:
    training: Dataset
    flow: Dataset
    test: Dataset
    unknown: Dataset


def draw_split(folder: Path, sizes: Sizes, seed: int, report: ProgressCallback) -> Split:
    """The backbone learns from `train`. All other photos come from `val`, or else `test`."""
    other = next((folder / name for name in ("val", "test") if (folder / name).is_dir()), None)
    if other is None or not (folder / "train").is_dir():
        raise InputError(f"{folder} lacks train/ or val/: give both, with a folder for each class")
    in_train, in_other = ({h.name for h in class_folders(f)} for f in (folder / "train", other))
    names, count = sorted(in_train & in_other), sizes.known_classes
    if len(names) < count + sizes.unknown_classes:
        raise InputError(
            f"{folder} has {len(names)} classes in both train/ and {other.name}/, too few for "
            f"{count} and {sizes.unknown_classes}: lower --known-classes or --unknown-classes"
        )
    drawn = np.random.default_rng(seed).permutation(names).tolist()
    known, unknown = sorted(drawn[:count]), sorted(drawn[count : count + sizes.unknown_classes])
    classes = (*known, *unknown)
    homes = [*((folder / "train", name) for name in known), *((other, name) for name in classes)]
    photos = [(p, classes.index(name)) for home, name in homes for p in find_photos(home / name)]
    # One pass, so that no photo is on two sides. ImageNet files some photos under two classes.
    found = distinct_photos(classes, photos, report, first_class_wins=True)
    is_known = np.array(found.labels) < count
    trains = np.array([path.is_relative_to(folder / "train") for path in found.paths], bool)
    flow, test = _flow_and_test(found, np.flatnonzero(is_known & ~trains), sizes, seed)
    parts = [found.only(chosen) for chosen in (trains, flow, test)]
    if 0 in parts[0].photos_per_class[:count] or is_known.all():
        raise InputError(f"{folder} has class folders with no photos: remove them")
    named = (replace(part, classes=tuple(known)) for part in parts)
    return Split(*named, unknown=found.only(~is_known))  # type: ignore[misc]


def _flow_and_test(found: Dataset, spare: np.ndarray, sizes: Sizes, seed: int) -> list[np.ndarray]:
    if len(spare) < sizes.flow_photos + sizes.test_photos:
        raise InputError(
            f"the known classes have {len(spare)} photos outside train/, too few for "
            f"{sizes.flow_photos} and {sizes.test_photos}: lower --flow-photos or --test-photos"
        )
    labels = np.array(found.labels)
    too_few = InputError(
        f"each known class needs {MIN_PER_CLASS} photos for the flow and one for the test: "
        "raise --flow-photos or --test-photos, or lower --known-classes"
    )
    try:
        flow, test = train_test_split(
            spare,
            train_size=sizes.flow_photos,
            test_size=sizes.test_photos,
            stratify=labels[spare],
            random_state=seed,
        )
    except ValueError as error:
        raise too_few from error
    if np.bincount(labels[flow], minlength=sizes.known_classes).min() < MIN_PER_CLASS:
        raise too_few
    return [np.isin(np.arange(len(labels)), part) for part in (flow, test)]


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
class BackboneResults:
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
        self, backbone: Backbone, head: nn.Linear, schedule: Schedule, report: ProgressCallback
    ) -> BackboneResults:
        flow, test, name = self.split.flow, self.split.test, backbone.spec.name
        paths = flow.paths + test.paths + self.split.unknown.paths
        weights, probes = Weights.of(backbone), FrameProbes.record(backbone)
        features = extract_features(
            paths, weights, probes, self.device, report, views=1, reduced=False
        )
        for_flow, scored = features[:, 0].tensor_split([len(flow.paths)])
        bank = FeatureBank(for_flow, head(for_flow), torch.tensor(flow.labels), origin(head))
        fitting = partial(report, "Fitting the paper's flow")
        scorer = fit_flow(
            bank.features, bank.logits, bank.right, self.seed, self.device, fitting, head=head
        )
        board = ScoreTable(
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
        return BackboneResults(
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
        self, backbone: Backbone, scorer: PaperScorer, victims: np.ndarray, report: ProgressCallback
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
    scorer: PaperScorer, clean: Tensor, attacked: list[Tensor], backbone: str, name: str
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
