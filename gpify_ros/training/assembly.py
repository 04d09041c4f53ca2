"""Fits the confidence on a finished network, and gathers all that a model folder holds."""

from dataclasses import dataclass
from functools import partial
from importlib import import_module

import numpy as np
import torch
from torch import nn

from gpify_ros.confidence.bank import Bank
from gpify_ros.confidence.evidence import Goal, Reference
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.paper_recipe import fit_paper
from gpify_ros.confidence.recipe import fit_default
from gpify_ros.confidence.scorer import GPify
from gpify_ros.confidence.scores import Scorer
from gpify_ros.dataset import Dataset
from gpify_ros.errors import InputError
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.manifest import Manifest, Schedule
from gpify_ros.model.probes import FrameProbes, Probes
from gpify_ros.model.weights import Weights, serialised
from gpify_ros.progress import Report
from gpify_ros.training.blanks import least_contrasts
from gpify_ros.training.classifiers.class_order import check_class_order
from gpify_ros.training.features import extract_features
from gpify_ros.training.tampering import fit_grain

_LIBRARIES = ("gpify_ros", "numpy", "sklearn", "timm", "torch", "torchvision")


@dataclass(frozen=True)
class Assembly:
    backbone: Backbone
    head: nn.Linear | None
    schedule: Schedule | None
    reference: Reference | None
    goal: Goal
    seed: int
    device: torch.device

    def fit(
        self,
        dataset: Dataset,
        unseen: np.ndarray,
        groups: list[int] | None,
        unknowns: Dataset,
        report: Report,
    ) -> tuple[Manifest, dict[str, bytes]]:
        """Only the photos that the network has not seen are used."""
        weights, frame_probes = Weights.of(self.backbone), FrameProbes.record(self.backbone)
        if not frame_probes.features.isfinite().all():
            raise InputError(f"{weights.spec.name} gives NaN: check its weights")
        known, paper = dataset.only(unseen), self.reference is not None
        features, unknown_features = extract_features(
            known.paths + unknowns.paths,
            weights,
            frame_probes,
            self.device,
            report,
            seed=self.seed,
            views=1 if paper else None,
            reduced=not paper,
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
        scorer, bank = self._scorer(examples, report)
        if isinstance(scorer, GPify):
            scorer.grain = fit_grain(self.backbone, scorer, known, self.seed)
        probes = Probes.around(frame_probes, scorer, features[:, 0], examples.labels)
        digests = torch.tensor([list(each) for each in dataset.digests + unknowns.digests]).byte()
        photos = {
            "digests": digests,
            "fingerprints": torch.tensor(
                np.r_[dataset.fingerprints, unknowns.fingerprints]
            ).float(),
            "labels": torch.tensor(dataset.labels + unknowns.labels),
        }
        return self._manifest(dataset, examples, scorer), {
            "backbone": weights.data,
            "scorer": serialised(scorer.state_dict()),
            "photos": serialised(photos),
            "probes": serialised(vars(probes)),
            "bank": serialised(vars(bank)),
        }

    def _scorer(self, examples: Examples, report: Report) -> tuple[Scorer, Bank]:
        fitting = partial(report, "Fitting the confidence")
        if self.reference:
            return fit_paper(examples, self.reference, self.goal, self.seed, self.device, fitting)
        return fit_default(examples, self.goal, self.seed, fitting)

    def _manifest(self, dataset: Dataset, examples: Examples, scorer: Scorer) -> Manifest:
        assert scorer.evidence is not None
        return Manifest(
            classes=dataset.classes,
            photos_per_class=dataset.photos_per_class,
            least_contrasts=least_contrasts(dataset, self.backbone.preprocessing),
            backbone=self.backbone.spec,
            own_head=self.head is not None,
            schedule=self.schedule,
            preprocessing=self.backbone.preprocessing,
            feature_widths=examples.parts,
            recipe="paper" if self.reference else "default",
            reference=self.reference,
            seed=self.seed,
            threshold=scorer.threshold,
            evidence=scorer.evidence,
            libraries={name: str(import_module(name).__version__) for name in _LIBRARIES},
        )
