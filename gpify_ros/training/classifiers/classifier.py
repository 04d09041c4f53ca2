"""Takes a user's classifier apart into a backbone and a head that give the same logits."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from gpify_ros.errors import InputError, brief
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.networks import empty_backbone, last_layer
from gpify_ros.training.classifiers.class_names import FolderOrder
from gpify_ros.training.classifiers.libraries import Whole, build
from gpify_ros.training.classifiers.saved import CONFIG, TORCHVISION, read_saved
from gpify_ros.training.classifiers.state_dict import AUXILIARY_HEADS

_FILES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")


@dataclass(frozen=True)
class Classifier:
    backbone: Backbone
    head: nn.Linear
    names: list[str] | None
    """Of the outputs, if the weights came with any."""
    folder_order: FolderOrder


def load_classifier(
    source: str, weights: Path | None, size: int | None, final_only: bool
) -> Classifier:
    """`source` is a name, which `weights` may fill, or a path that names its own architecture."""
    path, name = Path(source).expanduser(), source
    is_path = path.is_file() or (path / CONFIG).is_file() or path.suffix in _FILES
    if is_path and weights:
        raise InputError(f"with --weights, give --classifier an architecture's name, not {path}")
    saved = read_saved(weights or path) if is_path or weights else None
    if saved and is_path:
        if not saved.architecture:
            raise InputError(
                f"{path} does not name its architecture: give --classifier NAME --weights {path}, "
                f"with a NAME such as resnet18 or {TORCHVISION}resnet18"
            )
        name = saved.architecture
    whole = build(name, saved, size, final_only)
    return Classifier(*_taken_apart(whole), whole.names, saved.folder_order if saved else "sorted")


@torch.no_grad()
def _taken_apart(whole: Whole) -> tuple[Backbone, nn.Linear]:
    """The backbone is built as a model folder will build it, and checked against the whole."""
    network, size = whole.network.eval(), whole.preprocessing.size
    last = network.get_submodule(last_layer(network))
    assert isinstance(last, nn.Linear)
    if last.out_features < 2:
        raise InputError(f"{whole.spec.name} has one output: give a classifier with one a class")
    head = nn.Linear(last.in_features, last.out_features).requires_grad_(False)
    head.load_state_dict({"bias": torch.zeros(last.out_features)} | last.state_dict())
    backbone = empty_backbone(whole.spec, whole.preprocessing)
    # An auxiliary head's width follows the number of classes, and it is never run.
    state = network.state_dict()
    for key in [key for key in state if key.startswith(AUXILIARY_HEADS)]:
        del state[key]
    images = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        backbone.network.load_state_dict(state, strict=False)
        logits, expected = head(backbone.embed(images)[:, -head.in_features :]), network(images)
        torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4 * expected.abs().max())
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{whole.spec.name} cannot be run here as its standard backbone and one linear layer "
            f"({brief(error)}): check --size, or use GPify.fit from Python"
        ) from error
    return backbone, head
