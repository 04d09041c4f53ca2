"""Answers the open questions of the paper's section 7. See docs/paper.md.

python benchmarks/questions.py QUESTION[,QUESTION...] TASK...

A question is `unknowns`, `rare` or `own-photos`. Every fit uses `train/` alone.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from gpify_ros.cli.output import progress
from gpify_ros.confidence.cross_validation import DensitySettings
from gpify_ros.confidence.evidence import MIN_PER_CLASS, Goal
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.paper_recipe import fit_flow
from gpify_ros.confidence.recipe import DefaultRecipe, Recipe
from gpify_ros.confidence.scorer import PaperScorer
from gpify_ros.data.dataset import UNKNOWN, scan_dataset
from gpify_ros.decision import DecisionRule, Status
from gpify_ros.evaluation.eval_set import load_eval_set
from gpify_ros.evaluation.metrics import Kind, Ranking, operating_point
from gpify_ros.model.backbone import Backbone, Weights, new_backbone
from gpify_ros.runtimes.devices import choose_device
from gpify_ros.runtimes.validation import FrameProbes
from gpify_ros.settings import DEFAULT_BACKBONE
from gpify_ros.training.distributed import ProcessGroup
from gpify_ros.training.features import extract_features
from gpify_ros.training.finetune import TrainingOptions, TrainingRun

SPLITS, RARITY = 4, 8
TUNED, TUNED_SIZE = "resnet18", 112
Figures = Iterator[tuple[str, dict[str, float]]]
"""Rows by name. Those with the same name are averaged."""


def device() -> torch.device:
    """Not at import, where each of a data loader's workers would open the GPU."""
    return choose_device("auto")[0]


@dataclass(frozen=True)
class Task:
    train: Examples
    scored: Tensor
    """The features of `test/` and `unknown/`."""
    truth: Tensor


def extract_task(folder: Path, backbone: Backbone) -> Task:
    weights, probes = Weights.of(backbone), FrameProbes.record(backbone)
    with progress() as report:
        dataset = scan_dataset(folder / "train", report)
        eval_set = load_eval_set(folder / "test", [folder / "unknown"], dataset.classes, report)
        features = extract_features(dataset.paths, weights, probes, device(), report)
        scored = extract_features(eval_set.paths, weights, probes, device(), report, views=1)[:, 0]
    labels, widths = torch.tensor(dataset.labels), backbone.widths()
    train = Examples(features, labels, len(dataset.classes), widths=widths)
    return Task(train, scored, torch.tensor(eval_set.labels))


@cache
def frozen(folder: Path) -> Task:
    return extract_task(folder, new_backbone(DEFAULT_BACKBONE))


def only(examples: Examples, chosen: Tensor) -> Examples:
    return replace(examples, features=examples.features[chosen], labels=examples.labels[chosen])


def outcome(
    recipe: Recipe, examples: Examples, features: Tensor, truth: Tensor
) -> dict[str, float]:
    fitted = recipe.fit(examples, 0)
    scores, (threshold, _) = fitted.scorer(features), fitted.choose_threshold(examples, Goal())
    rule = DecisionRule.for_classes(fitted.scorer.has_photos.numpy(), threshold=threshold)
    accepted = rule.decide(scores.arrays()) == Status.ACCEPTED
    answers = np.where(scores.class_id == truth, Kind.RIGHT, Kind.WRONG)
    kinds = np.where(truth == UNKNOWN, Kind.UNKNOWN, answers)
    point = operating_point(accepted, kinds, Goal.unknown_share)
    return {
        "Excess AURC": float(Ranking(scores.confidence.numpy(), kinds).metrics()["excess_aurc"]),
        "AUROC of the likelihood": 100 * roc_auc_score(truth != UNKNOWN, scores.log_likelihood),
        "Known accepted, %": 100 * point.known_accepted.value,
        "Risk, %": 100 * point.risk.value if point.risk else np.nan,
    }


def paper_flow(examples: Examples, logits: Tensor) -> PaperScorer:
    final, right = examples.final(examples.features), logits.argmax(-1) == examples.labels
    return fit_flow(final, logits, right, 0, device())


def unknowns(folder: Path) -> Figures:
    """A quarter of the training classes become the given unknowns. `unknown/` has other ones."""
    task = frozen(folder)
    order = torch.randperm(task.train.classes, generator=torch.Generator().manual_seed(0))
    for given in (order[split::SPLITS] for split in range(SPLITS)):
        hidden, kept = torch.isin(task.train.labels, given), ~torch.isin(task.truth, given)
        without = only(task.train, ~hidden)
        examples = replace(without, unknown_features=task.train.features[hidden])
        threshold_alone = DefaultRecipe(DensitySettings(trains_against_unknowns=False))
        for name, recipe, photos in (
            ("No unknown photos", DefaultRecipe(), without),
            ("They set the threshold", threshold_alone, examples),
            ("They train the flow too", DefaultRecipe(), examples),
        ):
            yield name, outcome(recipe, photos, task.scored[kept], task.truth[kept])


def rare(folder: Path) -> Figures:
    """Half of the classes keep an eighth of their photos, and then the other half do."""
    task, random = frozen(folder), torch.Generator().manual_seed(0)
    labels, known = task.train.labels, task.truth != UNKNOWN
    features, truth = task.scored[known], task.truth[known]
    order = torch.randperm(task.train.classes, generator=random)
    for thinned in (order[0::2], order[1::2]):
        kept = ~torch.isin(labels, thinned)
        for label in thinned:
            members = (labels == label).nonzero()[:, 0]
            count = max(MIN_PER_CLASS, len(members) // RARITY)
            kept[members[torch.randperm(len(members), generator=random)[:count]]] = True
        examples = only(task.train, kept)
        fitted = DefaultRecipe().fit(examples, 0)
        scores, final = fitted.scorer(features), features[:, -examples.parts[-1] :]
        theirs = paper_flow(examples, fitted.bank.logits).log_likelihood(final)
        is_rare = torch.isin(truth, thinned)
        for name, chosen in (("Common", ~is_rare), ("Rare", is_rare)):
            columns = {
                "Accuracy, %": scores.class_id == truth,
                "Softmax, %": scores.softmax_probability,
                "Pr, %": scores.in_distribution_probability,
                "Confidence, %": scores.confidence,
                "Percentile in the paper's flow": theirs.argsort().argsort() / len(theirs),
            }
            yield name, {n: 100 * each[chosen].float().mean().item() for n, each in columns.items()}


def own_photos(folder: Path) -> Figures:
    """Fine-tunes a backbone, then fits on as many of its own photos as were held out."""
    backbone = new_backbone(TUNED, size=TUNED_SIZE)
    schedule = TrainingOptions().schedule(backbone.network)
    with progress() as report, tempfile.TemporaryDirectory() as scratch:
        run = TrainingRun(
            backbone,
            scan_dataset(folder / "train", report),
            schedule,
            0,
            ProcessGroup(device()),
            report,
        )
        head, held = run.finish(Path(scratch, "checkpoint"))
    task, own = extract_task(folder, backbone), torch.zeros_like(held)
    random = torch.Generator().manual_seed(0)
    for members in (task.train.labels == label for label in range(task.train.classes)):
        seen = (members & ~held).nonzero()[:, 0]
        count = max(MIN_PER_CLASS, int((members & held).sum()))
        own[seen[torch.randperm(len(seen), generator=random)[:count]]] = True
    for name, chosen in (("Held-out photos", held), ("Its own photos", own)):
        examples = only(task.train, chosen).with_head(head)
        assert examples.logits is not None
        figures = outcome(DefaultRecipe(), examples, task.scored, task.truth)
        theirs = paper_flow(examples, examples.logits)
        likelihood = theirs.log_likelihood(task.scored[:, -head.in_features :])
        separation = 100 * roc_auc_score(task.truth != UNKNOWN, likelihood)
        yield name, figures | {"The same AUROC, paper's flow": separation}


QUESTIONS: dict[str, Callable[[Path], Figures]] = {
    "unknowns": unknowns,
    "rare": rare,
    "own-photos": own_photos,
}


def main(questions: str, *folders: str) -> None:
    for question in questions.split(","):
        rows: dict[tuple[str, str], list[dict[str, float]]] = {}
        for folder in map(Path, folders):
            for name, figures in QUESTIONS[question](folder):
                rows.setdefault((folder.name, name), []).append(figures)
        print(f"\n| {question} | |", " | ".join(figures), "|\n" + "|---" * (len(figures) + 2) + "|")
        for names, runs in rows.items():
            means = np.ma.masked_invalid([list(run.values()) for run in runs]).mean(0).tolist()
            cells = ["-" if mean is None else f"{mean:.1f}" for mean in means]
            print("|", " | ".join([*names, *cells]), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
