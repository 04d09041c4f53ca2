"""The tables of docs/results.md: the default recipe beside its peers, on `test/` and `unknown/`.

python benchmarks/peers.py WORK TASK...

The models go in the folder WORK. Peers get the same photos and pretrained weights, and a logistic
head on the final feature.
"""

import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from gpify_ros import Model
from gpify_ros.cli.output import progress
from gpify_ros.confidence.cross_validation import fold_numbers
from gpify_ros.confidence.evidence import Goal
from gpify_ros.confidence.examples import Examples, FeatureBank, origin
from gpify_ros.confidence.paper_recipe import fit_linear_head
from gpify_ros.evaluation.baselines import GPIFY_ROWS, ScoreTable
from gpify_ros.evaluation.eval_set import kinds_of, load_eval_set
from gpify_ros.evaluation.metrics import (
    Kind,
    OperatingPoint,
    Ranking,
    operating_point,
    resampled_metrics,
)
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.model.model import predict_photos
from gpify_ros.model.scenes import stored_bank
from gpify_ros.model.store import read_model
from gpify_ros.parallel import ProgressCallback
from gpify_ros.reports import Estimate, percent
from gpify_ros.settings import DEFAULT_BACKBONE
from gpify_ros.training.train import NetworkSource, train_model

OURS, OWN_LOGITS = "**Default**", "`GPify.fit` on the peers' logits"
OUR_HEAD = (
    "MSP, our head",
    "Energy, our head",
    "Max logit, our head",
    "Default, without the grain",
)
FAULT_PHOTOS = 100


@dataclass(frozen=True)
class Setting:
    title: str
    backbone: str = DEFAULT_BACKBONE
    per_class: int | None = None
    paper_flow: bool = False


SETTINGS = (
    Setting("DINOv2-S", paper_flow=True),
    Setting("ResNet-34", "resnet34"),
    Setting("EfficientNet-B0", "efficientnet_b0"),
    Setting("DINOv2-S with 20 photos a class", per_class=20),
)


@dataclass(frozen=True)
class Outcome:
    excess: dict[str, float]
    draws: dict[str, np.ndarray]
    """Of each score's excess AURC, over the same resampled classes."""
    errors: dict[str, float]
    points: dict[str, OperatingPoint]
    faults: dict[str, str]


def some_photos(task: Path, count: int, folder: Path) -> Path:
    """A seeded choice of `count` training photos a class."""
    random = np.random.default_rng(0)
    for home in sorted((task / "train").iterdir()):
        (folder / home.name).mkdir(parents=True, exist_ok=True)
        photos = find_photos(home)
        for index in random.permutation(len(photos))[:count]:
            shutil.copyfile(photos[index], folder / home.name / photos[index].name)
    return folder


def peer_bank(bank: FeatureBank) -> tuple[torch.nn.Linear, FeatureBank]:
    """The peers' head, and the bank with that head's cross-validated logits."""
    z, labels, classes = bank.features, bank.labels, bank.logits.shape[1]
    folds = fold_numbers(Examples(z[:, None], labels, classes), 0)
    logits = torch.empty_like(bank.logits)
    for held in (folds == fold for fold in folds.unique()):
        logits[held] = fit_linear_head(z[~held], labels[~held], classes)(z[held])
    head = fit_linear_head(z, labels, classes)
    return head, replace(bank, logits=logits, origin=origin(head))


def accepted_faults(model: Model, photos: list[Path]) -> dict[str, str]:
    random = np.random.default_rng(0)
    accepted = dict.fromkeys(("Covered lens", "Pure noise", "Heavy blur"), 0)
    for index in random.permutation(len(photos))[:FAULT_PHOTOS]:
        rgb = read_photo(photos[index])
        glow = random.uniform(0, 0.15) * cv2.GaussianBlur(rgb, (0, 0), 30)
        frames = (
            glow + random.normal(0, random.uniform(0, 4), rgb.shape),
            random.integers(0, 256, rgb.shape),
            cv2.GaussianBlur(rgb, (0, 0), random.uniform(8, 16)),
        )
        for name, frame in zip(accepted, frames, strict=True):
            accepted[name] += model(frame.clip(0, 255).astype(np.uint8)).accepted
    return {name: f"{count} of {FAULT_PHOTOS}" for name, count in accepted.items()}


def run(setting: Setting, task: Path, work: Path, seed: int, report: ProgressCallback) -> Outcome:
    folder, photos = work / f"{task.name} {setting.title}", task / "train"
    if setting.per_class:
        photos = some_photos(task, setting.per_class, work / f"{folder.name} photos")
    train_model(photos, folder, NetworkSource(setting.backbone), report=report)
    stored = read_model(folder)
    model = Model.load(folder, bulk=True)
    eval_set = load_eval_set(task / "test", [task / "unknown"], model.classes, report)
    batches = list(predict_photos(model, eval_set.paths, report))
    results = [result for batch, _ in batches for result in batch]
    features = torch.cat([batch for _, batch in batches])
    z = features[:, -model.manifest.feature_widths[-1] :]

    head, bank = peer_bank(stored_bank(stored))
    quick = not setting.paper_flow
    board = ScoreTable(bank, None, quick=quick, seed=0, device=model.device, report=report)
    assert board.default is not None
    peers, theirs = board(z, head(z)), kinds_of(head(z).argmax(-1).numpy(), eval_set)
    peers[OWN_LOGITS] = peers.pop(GPIFY_ROWS[None])
    logits = model.scorer.logits_and_log_likelihood(features)[0].double()
    ours = kinds_of(np.array([result.class_id for result in results]), eval_set)
    on_our_head = [logits.softmax(-1).amax(-1), logits.logsumexp(-1), logits.amax(-1)]
    on_our_head.append(model.scorer(features).confidence)
    rankings = {name: Ranking(scores.numpy(), theirs) for name, scores in peers.items()}
    rankings |= {n: Ranking(s.numpy(), ours) for n, s in zip(OUR_HEAD, on_our_head, strict=True)}
    rankings[OURS] = Ranking(np.array([result.confidence for result in results]), ours)

    drawn = resampled_metrics(rankings, ours, eval_set.classes, seed)
    paths = {
        OURS: (np.array([result.accepted for result in results]), ours),
        OWN_LOGITS: (board.default(z, head(z)).accepted.numpy(), theirs),
    }
    return Outcome(
        excess={name: float(each.metrics()["excess_aurc"]) for name, each in rankings.items()},
        draws={name: metrics["excess_aurc"] for name, metrics in drawn.items()},
        errors={n: float(np.mean(k[eval_set.known] == Kind.WRONG)) for n, (_, k) in paths.items()},
        points={name: operating_point(*path, Goal.unknown_share) for name, path in paths.items()},
        faults=accepted_faults(model, find_photos(task / "test")),
    )


def print_tables(tasks: list[Path], outcomes: list[Outcome]) -> None:
    def line(*cells: str) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    def shares(title: str, values: list[float]) -> None:
        line(title, *(f"{value:.1%}" for value in (*values, float(np.mean(values)))))

    line("Excess AURC", *(task.name for task in tasks), "Mean", "Behind the default")
    line(*["---"] * (len(tasks) + 3))
    means = {
        name: float(np.mean([o.excess[name] for o in outcomes])) for name in outcomes[0].excess
    }
    for name in sorted(means, key=means.__getitem__):
        draws = np.mean([o.draws[name] - o.draws[OURS] for o in outcomes], axis=0)
        gap = Estimate.around(means[name] - means[OURS], draws)
        behind = (
            f"{gap.value:.1f} ({gap.low:.1f} to {gap.high:.1f})" if gap and name != OURS else ""
        )
        line(name, *(f"{o.excess[name]:.1f}" for o in outcomes), f"{means[name]:.1f}", behind)
    for name in (OURS, OWN_LOGITS):
        print()
        line(name, *(task.name for task in tasks), "Mean")
        line(*["---"] * (len(tasks) + 2))
        points = [outcome.points[name] for outcome in outcomes]
        shares("Error on known photos", [outcome.errors[name] for outcome in outcomes])
        shares("Known photos accepted", [point.known_accepted.value for point in points])
        line("Risk", *(percent(p.risk) if p.risk else "accepts nothing" for p in points), "")
        for fault in outcomes[0].faults if name == OURS else ():
            line(f"{fault} accepted", *(outcome.faults[fault] for outcome in outcomes), "")


def main(work: Path, *tasks: Path) -> None:
    for setting in SETTINGS:
        with progress() as report:
            outcomes = [run(setting, task, work, seed, report) for seed, task in enumerate(tasks)]
        print(f"\n## {setting.title}\n")
        print_tables(list(tasks), outcomes)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
