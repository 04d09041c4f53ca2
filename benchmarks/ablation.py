"""Takes the default recipe apart, one step at a time, on class splits of `train/` alone.

python benchmarks/ablation.py TASK...

Each split hides a share of the classes as unknowns, and holds out whole clusters of the rest.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpify_ros.cli.output import progress
from gpify_ros.confidence.cross_validation import DensitySettings, fold_numbers
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.recipe import DefaultRecipe
from gpify_ros.data.dataset import scan_dataset
from gpify_ros.evaluation.metrics import Kind, Ranking
from gpify_ros.model.backbone import Weights, new_backbone
from gpify_ros.runtimes.devices import choose_device
from gpify_ros.runtimes.validation import FrameProbes
from gpify_ros.settings import DEFAULT_BACKBONE
from gpify_ros.training.features import extract_features

SPLITS = 4
UNKNOWN_PER_KNOWN = 0.55  # As between the tasks' own unknown/ and test/.
DEFAULT, SOFTMAX = "The default recipe", "No `Pr`: softmax alone"


@dataclass(frozen=True)
class Variant:
    recipe: DefaultRecipe = field(default_factory=DefaultRecipe)
    parts: slice = field(default_factory=lambda: slice(None))
    views: int | None = None


def with_density(**settings: Any) -> Variant:
    return Variant(DefaultRecipe(DensitySettings(**settings)))


VARIANTS = {
    DEFAULT: Variant(),
    "The final feature alone": Variant(parts=slice(-1, None)),
    "No centre-weighted means": Variant(parts=slice(2, None)),
    "No augmented copies": Variant(views=1),
    "Diagonal whitening": with_density(shrinkage=1e4),
    "One concentration for all classes": with_density(one_concentration=True),
    "No tail in the radius": with_density(tail_weight=0),
    "A prior of 20% unknowns in `Pr`": Variant(DefaultRecipe(prior_unknown=0.2)),
    "No couplings": Variant(DefaultRecipe(flow_stops=(0,))),
}


def extract_task(task: Path) -> Examples:
    backbone = new_backbone(DEFAULT_BACKBONE)
    probes, (device, _) = FrameProbes.record(backbone), choose_device("auto")
    with progress() as report:
        dataset = scan_dataset(task / "train", report)
        features = extract_features(dataset.paths, Weights.of(backbone), probes, device, report)
    labels = torch.tensor(dataset.labels)
    return Examples(features, labels, len(dataset.classes), widths=backbone.widths())


def splits(examples: Examples) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The photos to fit on, those to score, and every photo's label, which is -1 if unknown."""
    random = torch.Generator().manual_seed(0)
    order = torch.randperm(examples.classes, generator=random)
    for split in range(SPLITS):
        hidden = torch.isin(examples.labels, order[split::SPLITS])
        labels = torch.full_like(examples.labels, -1)
        labels[~hidden] = examples.labels[~hidden].unique(return_inverse=True)[1]
        folds, held = fold_numbers(examples, split), torch.zeros_like(hidden)
        for members in (examples.labels == label for label in examples.labels[~hidden].unique()):
            own = folds[members].unique()
            own = own[torch.randperm(len(own), generator=random)]
            held |= members & torch.isin(folds, own[: len(own) // 2])
        unknown = hidden.nonzero()[:, 0]
        unknown = unknown[torch.randperm(len(unknown), generator=random)]
        scored = torch.cat([held.nonzero()[:, 0], unknown[: int(UNKNOWN_PER_KNOWN * held.sum())]])
        yield ~hidden & ~held, scored, labels


def excess_aurcs(examples: Examples) -> dict[str, list[float]]:
    found = defaultdict(list)
    for fitted, scored, labels in splits(examples):
        for name, variant in VARIANTS.items():
            parts = examples.features[:, : variant.views].split(list(examples.parts), -1)
            features, widths = torch.cat(parts[variant.parts], -1), examples.parts[variant.parts]
            known = Examples(features[fitted], labels[fitted], int(labels.max()) + 1, widths=widths)
            scores = variant.recipe.fit(known, 0).scorer(features[scored, 0])
            kinds = np.where(scores.class_id == labels[scored], Kind.RIGHT, Kind.WRONG)
            rows = {name: scores.confidence}
            if name == DEFAULT:
                rows[SOFTMAX] = scores.softmax_probability
            for row, values in rows.items():
                found[row].append(float(Ranking(values.numpy(), kinds).metrics()["excess_aurc"]))
    return found


def main(tasks: list[Path]) -> None:
    results = [excess_aurcs(extract_task(task)) for task in tasks]
    print("| Excess AURC |", " | ".join(task.name for task in tasks), "| Mean | Splits worse |")
    print("|---" * (len(tasks) + 3) + "|")
    default = np.array([result[DEFAULT] for result in results])
    for name in results[0]:
        values = np.array([result[name] for result in results])
        cells = " | ".join(f"{value:.2f}" for value in (*values.mean(1), values.mean()))
        worse = "" if name == DEFAULT else f"{(values > default).sum()} of {values.size}"
        print(f"| {name} | {cells} | {worse} |")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
