"""From a folder of photos to a model folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gpify_ros.confidence.cross_validation import seeded
from gpify_ros.confidence.evidence import MIN_PER_CLASS, Evidence, Goal, Reference
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.paper_recipe import PaperRecipe
from gpify_ros.confidence.recipe import DefaultRecipe, Recipe
from gpify_ros.data.dataset import (
    Dataset,
    recording_numbers,
    region_of,
    reserved_folders,
    scan_dataset,
    scan_unknown,
    with_own_unknowns,
)
from gpify_ros.decision import DecisionRule
from gpify_ros.destination import check_outside
from gpify_ros.errors import InputError, brief
from gpify_ros.model.backbone import Backbone, Weights, new_backbone, serialised
from gpify_ros.model.manifest import Manifest, Schedule
from gpify_ros.model.store import check_destination, write_model
from gpify_ros.parallel import ProgressCallback
from gpify_ros.runtimes.devices import falls_back_to_cpu
from gpify_ros.runtimes.validation import FrameProbes, Probes
from gpify_ros.settings import DEFAULT_BACKBONE
from gpify_ros.training.class_names import check_class_order, name_outputs, read_class_names
from gpify_ros.training.distributed import join_process_group
from gpify_ros.training.features import contrasts_and_grains, extract_features, least_contrasts
from gpify_ros.training.finetune import NEEDED_PER_CLASS, TrainingOptions, TrainingRun
from gpify_ros.training.import_classifier import load_classifier
from gpify_ros.training.tampering import fit_grain

_LIBRARIES = ("gpify_ros", "numpy", "sklearn", "timm", "torch", "torchvision")


@dataclass(frozen=True)
class NetworkSource:
    """What a user asks for."""

    backbone: str = DEFAULT_BACKBONE
    weights: Path | None = None
    size: int | None = None
    classifier: str | None = None
    class_names: Path | None = None
    training: TrainingOptions | None = None
    checkpoint: Path | None = None

    def open(
        self, folders: tuple[str, ...], seed: int, final_only: bool, reserved: tuple[str, ...] = ()
    ) -> tuple[Backbone, nn.Linear | None, tuple[str, ...]]:
        """The backbone, the head if it has one yet, and the name of each class."""
        if self.classifier:
            names = read_class_names(self.class_names) if self.class_names else None
            with seeded(seed):  # An auxiliary head that the weights lack is stored at random.
                found = load_classifier(self.classifier, self.weights, self.size, final_only)
            given = found.names if names is None else names
            count = found.head.out_features
            if given is None and len(folders + reserved) == count:
                folders += reserved  # It has learnt those folders as classes.
            classes = name_outputs(count, given, folders, found.folder_order)
            return found.backbone, found.head, classes
        pretrained = not (self.training and self.training.from_scratch)
        with seeded(seed):
            backbone = new_backbone(
                self.backbone,
                self.weights,
                pretrained=pretrained,
                size=self.size,
                final_only=final_only,
            )
        size = backbone.preprocessing.size
        try:
            backbone(torch.zeros(1, size, size, 3))
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{self.backbone} cannot run at {size} px ({brief(error)}): give another --size"
            ) from error
        return backbone, None, folders


@dataclass(frozen=True)
class ModelBuilder:
    """Fits the confidence on a finished network, and gathers all that a model folder holds."""

    backbone: Backbone
    head: nn.Linear | None
    schedule: Schedule | None
    recipe: Recipe
    goal: Goal
    seed: int
    device: torch.device

    def fit(
        self,
        dataset: Dataset,
        unseen: np.ndarray,
        groups: list[int] | None,
        unknowns: Dataset,
        report: ProgressCallback,
    ) -> tuple[Manifest, dict[str, bytes]]:
        """Only the photos that the network has not seen are used."""
        weights, frame_probes = Weights.of(self.backbone), FrameProbes.record(self.backbone)
        if not frame_probes.features.isfinite().all():
            raise InputError(f"{weights.spec.name} gives NaN: check its weights")
        known, preprocessing = dataset.only(unseen), self.backbone.preprocessing
        features, unknown_features = extract_features(
            known.paths + unknowns.paths,
            weights,
            frame_probes,
            self.device,
            report,
            seed=self.seed,
            views=1 if self.recipe.raw_features else None,
            reduced=not self.recipe.raw_features,
        ).tensor_split([len(known.paths)])
        examples = Examples(
            features,
            torch.tensor(known.labels),
            len(known.classes),
            groups=None if groups is None else torch.tensor(groups)[unseen],
            unknown_features=unknown_features,
            widths=self.backbone.widths(),
        )
        if self.head is not None:
            examples = examples.with_head(self.head)
            if self.schedule is None:
                assert examples.logits is not None
                check_class_order(examples.logits, examples.labels, known.classes)
        grain_for = partial(fit_grain, self.backbone, dataset=known, seed=self.seed)
        fitted = self.recipe.fit(
            examples, self.seed, partial(report, "Fitting the confidence"), grain_for
        )
        scorer, least = fitted.scorer, least_contrasts(dataset, preprocessing)
        rule = DecisionRule.for_classes(dataset.photos_per_class, dataset.classes, least)
        from_pixels = contrasts_and_grains(known.paths + unknowns.paths, preprocessing, scorer)
        threshold, evidence = fitted.choose_threshold(examples, self.goal, rule, *from_pixels)
        probes = Probes.around(frame_probes, scorer, features[:, 0], examples.labels)
        digests = torch.tensor([list(each) for each in dataset.digests + unknowns.digests]).byte()
        photos = {
            "digests": digests,
            "fingerprints": torch.tensor(
                np.r_[dataset.fingerprints, unknowns.fingerprints]
            ).float(),
            "labels": torch.tensor(dataset.labels + unknowns.labels),
        }
        return self._manifest(dataset, examples.parts, least, threshold, evidence), {
            "backbone": weights.data,
            "scorer": serialised(scorer.state_dict()),
            "photos": serialised(photos),
            "probes": serialised(vars(probes)),
            "bank": serialised(vars(fitted.bank)),
        }

    def _manifest(
        self,
        dataset: Dataset,
        widths: tuple[int, ...],
        least: tuple[float, ...],
        threshold: float,
        evidence: Evidence,
    ) -> Manifest:
        return Manifest(
            classes=dataset.classes,
            photos_per_class=dataset.photos_per_class,
            least_contrasts=least,
            backbone=self.backbone.spec,
            own_head=self.head is not None,
            schedule=self.schedule,
            preprocessing=self.backbone.preprocessing,
            feature_widths=widths,
            recipe="paper" if self.recipe.reference else "default",
            reference=self.recipe.reference,
            seed=self.seed,
            threshold=threshold,
            evidence=evidence,
            libraries={name: str(import_module(name).__version__) for name in _LIBRARIES},
        )


def checkpoint_of(output: Path, source: NetworkSource) -> Path:
    return source.checkpoint or Path(f"{output.resolve()}.checkpoint.safetensors")


@falls_back_to_cpu
def train_model(
    photos: Path,
    output: Path,
    source: NetworkSource | None = None,
    *,
    unknown: Sequence[Path] = (),
    roi: Sequence[float] = (0, 0, 1, 1),
    recordings: bool = False,
    reference: Reference | None = None,
    goal: Goal | None = None,
    seed: int = 0,
    device: str = "auto",
    report: ProgressCallback = lambda stage, share: None,
) -> tuple[str, Manifest] | None:
    """Return the model's id and manifest. The folder is not written until all else has worked.

    A `reference` chooses the paper's recipe. With `recordings`, each subfolder of a class is one.
    Under `torchrun`, all processes but the first return None.
    """
    source = source or NetworkSource()
    replaces = check_destination(output, keep_calibrated=True)
    check_outside(output, photos)
    if output.resolve() in checkpoint_of(output, source).resolve().parents:
        raise InputError(f"{output} is written only at the end: put --checkpoint outside it")
    with join_process_group(device) as group:
        if group.count > 1 and not source.training:
            raise InputError("only --finetune and --from-scratch use torchrun: run it without")
        recipe: Recipe = PaperRecipe(reference, group.device) if reference else DefaultRecipe()
        minimum = NEEDED_PER_CLASS if source.training else MIN_PER_CLASS
        dataset = scan_dataset(photos, report, minimum)
        groups = recording_numbers(photos, dataset, by_subfolder=recordings)
        unknowns = scan_unknown(with_own_unknowns(photos, unknown), dataset, report)
        region = region_of(roi, dataset.paths + unknowns.paths)
        backbone, head, classes = source.open(
            dataset.classes, seed, recipe.raw_features, reserved_folders(photos)
        )
        backbone.preprocessing = backbone.preprocessing.model_copy(update={"region": region})
        labels = tuple(classes.index(dataset.classes[label]) for label in dataset.labels)
        dataset = replace(dataset, classes=classes, labels=labels)
        schedule, unseen = None, np.ones(len(labels), bool)
        if source.training:
            schedule = source.training.schedule(backbone.network)
            run = TrainingRun(backbone, dataset, schedule, seed, group, report, recordings=groups)
            head, held = run.finish(checkpoint_of(output, source))
            unseen = held.numpy()
    if not group.first:
        return None
    builder = ModelBuilder(backbone, head, schedule, recipe, goal or Goal(), seed, group.device)
    manifest, parts = builder.fit(dataset, unseen, groups, unknowns, report)
    return write_model(output, manifest, parts, replaces), manifest
