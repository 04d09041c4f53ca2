"""Builds a whole timm or torchvision classifier, with the preprocessing that belongs to it."""

import math
from typing import Any, Literal, NamedTuple

import timm
import timm.data
import torchvision
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError
from torch import nn

from gpify_ros.errors import InputError, listed
from gpify_ros.model.manifest import BackboneSpec, CentreCrop, Preprocessing
from gpify_ros.model.networks import (
    download_failure,
    feature_kind,
    is_registered,
    last_layer,
    timm_entry,
)
from gpify_ros.training.classifiers.saved import Saved

TORCHVISION = "torchvision:"


class Whole(NamedTuple):
    network: nn.Module
    spec: BackboneSpec
    preprocessing: Preprocessing
    names: list[str] | None


class _TimmInput(BaseModel, allow_inf_nan=False):
    """timm's preprocessing, as far as a model can repeat it. A user may have typed it."""

    input_size: tuple[Literal[3], PositiveInt, PositiveInt]
    interpolation: Literal["bilinear", "bicubic"]
    crop_mode: Literal["center", "squash"]
    crop_pct: float = Field(gt=0.1)
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


def build(name: str, saved: Saved | None, size: int | None, final_only: bool) -> Whole:
    if name.startswith(TORCHVISION):
        return _from_torchvision(name.removeprefix(TORCHVISION), saved, size)
    return _from_timm(name, saved, size, final_only)


def _from_timm(name: str, saved: Saved | None, size: int | None, final_only: bool) -> Whole:
    name, entry = timm_entry(name)
    given = (saved.data_config if saved else {}) | ({"input_size": (3, size, size)} if size else {})
    config = _input_of(name, timm.data.resolve_data_config(given, entry.to_dict()))
    size = config.input_size[-1]
    sized = entry.fixed_input_size
    arguments = (saved.arguments if saved else {}) | {"img_size": size if sized else None}
    if saved:
        arguments.pop("num_classes", None)
        network = _filled(
            lambda n: timm.create_model(name, num_classes=n, **arguments), saved, name
        )
    elif not entry.num_classes:
        raise InputError(f"{name} has no head: give it to --backbone, not to --classifier")
    else:
        try:
            network = timm.create_model(name, pretrained=True, **arguments)
        except Exception as error:
            raise download_failure(name, error) from error
    crop = CentreCrop(
        scaled=max(size, math.floor(size / config.crop_pct)),
        squash=config.crop_mode == "squash",
        filter=config.interpolation,
    )
    return Whole(
        network,
        BackboneSpec(name=name, sized=sized, features=feature_kind(network, final_only)),
        Preprocessing(crop=crop, size=size, mean=config.mean, std=config.std),
        saved.names if saved else network.pretrained_cfg.get("label_names"),  # type: ignore[union-attr, operator]
    )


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


def _from_torchvision(name: str, saved: Saved | None, size: int | None) -> Whole:
    name, _, tag = name.partition(".")
    if not is_registered(name, "torchvision"):
        raise InputError(f"torchvision has no classifier {name!r}: give a name such as resnet18")
    choices = torchvision.models.get_model_weights(name).__members__
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise InputError(f"{name} has no weights {tag!r}: give one of {listed(list(choices))}")
    if saved:
        network = _filled(lambda n: torchvision.models.get_model(name, num_classes=n), saved, name)
    else:
        try:
            network = torchvision.models.get_model(name, weights=weights)
        except Exception as error:
            raise download_failure(name, error) from error
    preset = weights.transforms()
    size = size or preset.crop_size[0]
    scaled = preset.resize_size[0] * size // preset.crop_size[0]
    crop = CentreCrop(scaled=max(size, scaled), filter=preset.interpolation.value)
    return Whole(
        network,
        BackboneSpec(library="torchvision", name=name, sized=False, features="final"),
        Preprocessing(crop=crop, size=size, mean=preset.mean, std=preset.std),
        saved.names if saved else None,
    )


def _filled(create: Any, saved: Saved, name: str) -> nn.Module:
    """The network, with as many classes as the saved head has, and every saved weight."""
    head = saved.state.get(f"{last_layer(create(2))}.weight")
    network: nn.Module = create(2 if head is None else len(head))
    wanted = {key: value.shape for key, value in network.state_dict().items()}
    found = {key: value.shape for key, value in saved.state.items()}
    keys = sorted(key for key in wanted | found if not key.endswith("num_batches_tracked"))
    if differing := [key for key in keys if wanted.get(key) != found.get(key)]:
        raise InputError(
            f"the weights do not fit {name} (they differ in {listed(differing)}): name their "
            f"architecture, as NAME for timm's or {TORCHVISION}NAME, or use GPify.fit from Python"
        )
    network.load_state_dict(saved.state, strict=False)
    return network
