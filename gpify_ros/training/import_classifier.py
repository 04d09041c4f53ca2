"""Turns a user's timm or torchvision classifier into a backbone and a head."""

import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import timm
import timm.data
import torch
import torchvision
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from gpify_ros.errors import InputError, brief, listed
from gpify_ros.images.preprocessing import CentreCrop, Preprocessing
from gpify_ros.model.backbone import (
    INCEPTIONS,
    Backbone,
    download_failure,
    empty_backbone,
    feature_kind,
    is_registered,
    last_layer,
    timm_entry,
    torchvision_network,
)
from gpify_ros.model.manifest import BackboneSpec
from gpify_ros.training.checkpoints import (
    AUXILIARY_HEADS,
    CONFIG,
    TORCHVISION,
    Saved,
    centre_crop,
    filled,
    read_saved,
)
from gpify_ros.training.class_names import FolderOrder

_SOURCE = re.compile(rf"^({TORCHVISION}|(hf[-_]hub:)?timm/)")
_FROM_SCRATCH = "NONE"
"""The tag of a torchvision network that was built with `weights=None`."""

_FILES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")


class InferenceGraph(NamedTuple):
    network: nn.Module
    spec: BackboneSpec
    preprocessing: Preprocessing
    names: list[str] | None


class _TimmInput(BaseModel, allow_inf_nan=False):
    """timm's preprocessing, as far as a model can repeat it. A user may have typed it."""

    input_size: tuple[Literal[3], PositiveInt, PositiveInt]
    interpolation: Literal["bilinear", "bicubic"]
    crop_mode: Literal["center", "squash"]
    crop_pct: float = Field(gt=0.1, le=1)
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


def build(name: str, saved: Saved | None, size: int | None, final_only: bool) -> InferenceGraph:
    if saved and saved.architecture:
        name = _agreed(name, saved.architecture)
    if name.startswith(TORCHVISION):
        return _from_torchvision(name.removeprefix(TORCHVISION), saved, size)
    return _from_timm(name, saved, size, final_only)


def _agreed(given: str, stored: str) -> str:
    """Weights also fit networks that pad or preprocess differently, so a stored name counts."""
    bare, stored_bare = (_SOURCE.sub("", name).partition(".")[0] for name in (given, stored))
    if not is_registered(stored_bare, "torchvision" if stored.startswith(TORCHVISION) else "timm"):
        return given
    if bare != stored_bare:
        raise InputError(f"the weights are {stored}'s, not {given}'s: give that to --classifier")
    return given if "." in given else stored


def _from_timm(
    name: str, saved: Saved | None, size: int | None, final_only: bool
) -> InferenceGraph:
    name, entry = timm_entry(name)
    defaults, sized = entry.to_dict(), entry.fixed_input_size
    size = _preprocessing(name, defaults, saved, size).size
    arguments = (saved.arguments if saved else {}) | {"img_size": size if sized else None}
    levels: dict[str, Any] = {}
    if saved:
        arguments.pop("num_classes", None)
        network, levels = filled(
            lambda n: timm.create_model(name, num_classes=n, **arguments), saved.state, name
        )
    elif not entry.num_classes:
        raise InputError(f"{name} has no head: give it to --backbone, not to --classifier")
    else:
        try:
            network = timm.create_model(name, pretrained=True, **arguments)
        except Exception as error:
            raise download_failure(name, error) from error
    return InferenceGraph(
        network,
        BackboneSpec(name=name, sized=sized, features=feature_kind(network, final_only)),
        _preprocessing(name, defaults, saved, size, levels),
        saved.names if saved else network.pretrained_cfg.get("label_names"),  # type: ignore[union-attr, operator]
    )


def _from_torchvision(name: str, saved: Saved | None, size: int | None) -> InferenceGraph:
    name, _, tag = name.partition(".")
    if not is_registered(name, "torchvision"):
        raise InputError(f"torchvision has no classifier {name!r}: give a name such as resnet18")
    choices = dict(torchvision.models.get_model_weights(name).__members__)
    if saved:
        choices[_FROM_SCRATCH] = choices["DEFAULT"]
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise InputError(f"{name} has no weights {tag!r}: give one of {listed(list(choices))}")
    transformed = name in INCEPTIONS and _transforms_input(name, tag.upper(), saved)
    levels: dict[str, Any] = {}
    if saved:
        network, levels = filled(partial(torchvision_network, name), saved.state, name)
    else:
        try:
            network = torchvision.models.get_model(name, weights=weights)
        except Exception as error:
            raise download_failure(name, error) from error
    preset = weights.transforms()
    defaults = centre_crop(preset.resize_size[0], preset.crop_size[0], preset.interpolation.value)
    preprocessing = _preprocessing(
        name, defaults | {"mean": preset.mean, "std": preset.std}, saved, size, levels
    )
    if transformed:
        vars(network)["transform_input"] = False
        preprocessing = _with_input_transform(preprocessing)
    return InferenceGraph(
        network,
        BackboneSpec(library="torchvision", name=name, sized=False, features="final"),
        preprocessing,
        saved.names if saved else None,
    )


def _transforms_input(name: str, tag: str, saved: Saved | None) -> bool:
    """torchvision turns `transform_input` on when it loads pretrained weights."""
    if saved and saved.transform_input is not None:
        return saved.transform_input
    if saved and not tag:
        raise InputError(
            f"the weights do not say whether {name} had transform_input: give "
            f"{TORCHVISION}{name}.IMAGENET1K_V1 if it had, as when built with pretrained weights, "
            f"or else {TORCHVISION}{name}.{_FROM_SCRATCH}"
        )
    return tag != _FROM_SCRATCH


def _with_input_transform(preprocessing: Preprocessing) -> Preprocessing:
    """`transform_input` undoes ImageNet's normalisation, and then maps 0..1 to -1..1."""
    std = 0.5 * np.array(preprocessing.std) / IMAGENET_DEFAULT_STD
    mean = preprocessing.mean + (1 - 2 * np.array(IMAGENET_DEFAULT_MEAN)) * std
    return preprocessing.model_copy(update={"mean": (*mean.tolist(),), "std": (*std.tolist(),)})


def _preprocessing(
    name: str,
    defaults: dict[str, Any],
    saved: Saved | None,
    size: int | None,
    levels: dict[str, Any] | None = None,
) -> Preprocessing:
    """The library's, unless the file, its `levels` among the weights or the user say otherwise."""
    given = (saved.data_config if saved else {}) | (levels or {})
    given |= {"input_size": (3, size, size)} if size else {}
    config = _input_of(name, timm.data.resolve_data_config({}, defaults) | given)
    size = config.input_size[-1]
    crop = CentreCrop(
        scaled=math.floor(size / config.crop_pct),
        squash=config.crop_mode == "squash",
        filter=config.interpolation,
    )
    # Values over 1 are for pixels from 0 to 255.
    scale = 255 if max(config.mean) > 1 or min(config.std) > 2 else 1
    mean, std = ([value / scale for value in each] for each in (config.mean, config.std))
    return Preprocessing.model_validate({"crop": crop, "size": size, "mean": mean, "std": std})


def _input_of(name: str, config: dict[str, Any]) -> _TimmInput:
    try:
        found = _TimmInput.model_validate(config)
        if found.input_size[1] == found.input_size[2]:
            return found
        key, why = "input_size", "Input should be square"
    except ValidationError as error:
        key, why = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
    raise InputError(
        f"{name} has the {key} {config[key]!r} ({why}): mend it, or use GPify.fit from Python"
    )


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
def _taken_apart(whole: InferenceGraph) -> tuple[Backbone, nn.Linear]:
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
