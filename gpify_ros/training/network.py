"""The network that a model is built on: a frozen backbone, a user's classifier, or a new one."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from gpify_ros.confidence.fitting import seeded
from gpify_ros.errors import InputError, brief
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.manifest import DEFAULT_BACKBONE
from gpify_ros.model.networks import new_backbone
from gpify_ros.training.backbones.schedule import Training
from gpify_ros.training.classifiers.class_names import name_outputs, read_class_names
from gpify_ros.training.classifiers.classifier import load_classifier


@dataclass(frozen=True)
class Source:
    """What a user asks for."""

    backbone: str = DEFAULT_BACKBONE
    weights: Path | None = None
    size: int | None = None
    classifier: str | None = None
    class_names: Path | None = None
    training: Training | None = None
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
