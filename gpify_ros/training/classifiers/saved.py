"""Reads weights, and whatever their file says about them. No code in a file is run."""

import argparse
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PosixPath
from typing import Any

import safetensors.torch
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from gpify_ros.errors import InputError, brief
from gpify_ros.training.classifiers.class_names import FolderOrder

TORCHVISION = "torchvision:"
CONFIG = "config.json"
_IN_A_FOLDER = ("model.safetensors", "pytorch_model.bin")
_NESTS = ("state_dict", "model_state_dict", "model", "net")
_SETTINGS = (
    "config",
    "cfg",
    "hparams",
    "hyper_parameters",
    "args",
    "pretrained_cfg",
    "data_config",
)
_SIZES = ("input_size", "img_size", "image_size", "imgsz", "resolution")
_LEVEL = re.compile(r"(?:(?:img|image|input|pixel|data|norm|normali[sz]e)_)?(mean|std)")
_CROP = ("crop_pct", "crop_mode", "interpolation")
_TRANSFORMERS = {"architectures", "model_type", "transformers_version"}
_NAMES = ("label_names", "class_names", "classes", "class_to_idx", "idx_to_class", "id2label")


@dataclass(frozen=True)
class Saved:
    state: dict[str, Tensor]
    """As saved: with the prefixes of any wrappers, and tensors that are not the network's."""
    architecture: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    """For timm's constructor."""
    data_config: dict[str, Any] = field(default_factory=dict)
    """Preprocessing, in timm's words."""
    names: list[str] | None = None
    folder_order: FolderOrder = "sorted"
    transform_input: bool | None = None
    """torchvision's option for GoogLeNet and Inception, if the file tells."""


def read_saved(path: Path) -> Saved:
    """A checkpoint, a safetensors file, or a folder from timm's `save_for_hf`."""
    if not path.exists():
        raise InputError(f"{path} does not exist: give a checkpoint or a timm folder")
    try:
        return _folder(path) if path.is_dir() else _file(path)
    except (InputError, OSError):
        raise
    except Exception as error:  # From json, safetensors or torch, or an entry of the wrong kind.
        if "Unsupported global" in str(error):
            raise InputError(
                f"{path} holds Python objects, which could run code: "
                "save the weights alone, with torch.save(network.state_dict(), FILE)"
            ) from error
        raise InputError(
            f"{path} cannot be read as weights ({type(error).__name__}): "
            "save them again, with torch.save(network.state_dict(), FILE)"
        ) from error


def centre_crop(scaled: int, size: int, interpolation: str = "bilinear") -> dict[str, Any]:
    """torchvision's `Resize(scaled)` and `CenterCrop(size)`, in timm's words."""
    return {
        "input_size": (3, size, size),
        # timm rounds `size / crop_pct` down, which must not lose a pixel.
        "crop_pct": size / (scaled + 1e-6),
        "crop_mode": "center",
        "interpolation": interpolation,
    }


def _folder(folder: Path) -> Saved:
    lacking = InputError(f"{folder} lacks {CONFIG} or {_IN_A_FOLDER[0]}: give a checkpoint file")
    if not (folder / CONFIG).is_file():
        raise lacking
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        from_transformers = _TRANSFORMERS & set(config) and "architecture" not in config
        architecture = None if from_transformers else config["architecture"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / CONFIG} is not timm's ({brief(error)}): mend it") from error
    if from_transformers:
        raise InputError(
            f"{folder} holds a transformers model, and --classifier takes only timm's and "
            "torchvision's: give its features and logits to GPify.fit from Python"
        )
    if not (files := [folder / name for name in _IN_A_FOLDER if (folder / name).is_file()]):
        raise lacking
    settings = config | config.get("pretrained_cfg", {})
    return Saved(
        _file(files[0]).state,
        architecture,
        {"global_pool": config.get("global_pool")} | (config.get("model_args") or {}),
        _data_config(settings),
        _names(config) or _names(settings),
        transform_input=settings.get("transform_input"),
    )


def _file(path: Path) -> Saved:
    read = safetensors.torch.load_file if path.suffix == ".safetensors" else _unpickle
    whole: Any = read(path)
    nest = next((whole[key] for key in _NESTS if isinstance(whole.get(key), Mapping)), whole)
    if not (state := dict(_tensors(nest))):
        raise InputError(f"{path} holds no weights: save them as state_dict")
    settings = _settings(whole, beside_the_weights=nest is not whole)
    if settings.get("multi_label"):
        raise InputError(f"{path} is a multi-label classifier: give one with one label a photo")
    saved = Saved(
        state,
        data_config=_data_config(settings),
        names=_names(whole) or _names(settings),
        transform_input=settings.get("transform_input"),
    )
    if "arch" in whole and "version" in whole:
        return _from_timms_script(saved, settings)
    if "val_crop_size" in settings and "val_resize_size" in settings:
        return _from_torchvisions_script(saved, settings)
    if "arch" in whole and "resolution" in whole:
        return _from_jetson_inference(saved, settings)
    return replace(saved, arguments=_timm_arguments(settings))


def _from_timms_script(saved: Saved, settings: dict[str, Any]) -> Saved:
    # Its own folder reader sorts naturally. A dataset with a slash, such as torch/image_folder,
    # is another library's.
    order: FolderOrder = "sorted" if "/" in settings.get("dataset", "") else "natural"
    return replace(
        saved,
        architecture=settings["arch"],
        arguments=_timm_arguments(settings),
        folder_order="class map" if settings.get("class_map") else order,
    )


def _from_torchvisions_script(saved: Saved, settings: dict[str, Any]) -> Saved:
    crop = centre_crop(settings["val_resize_size"], settings["val_crop_size"])
    return _on_torchvision(saved, settings.get("model"), crop, bool(settings.get("weights")))


def _from_jetson_inference(saved: Saved, settings: dict[str, Any]) -> Saved:
    size = settings["resolution"]
    # Its older releases, which store best_acc1 and no classes, resize to 256 at any resolution.
    older = "best_acc1" in settings and "classes" not in settings
    crop = centre_crop(max(size, 256) if older else size, size)
    return _on_torchvision(saved, settings["arch"], crop, pretrained=True)


def _on_torchvision(saved: Saved, name: object, crop: dict[str, Any], pretrained: bool) -> Saved:
    levels = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
    return replace(
        saved,
        architecture=f"{TORCHVISION}{name}" if isinstance(name, str) else None,
        data_config=levels | crop | saved.data_config | {"input_size": crop["input_size"]},
        transform_input=pretrained if saved.transform_input is None else saved.transform_input,
    )


def _unpickle(path: Path) -> Any:
    if torch.__version__ < "2.6":
        # CVE-2025-32434.
        raise InputError(
            f"torch {torch.__version__} cannot read {path} without the risk of running code: "
            "save it as safetensors, or train on a computer with torch 2.6 or later"
        )
    with torch.serialization.safe_globals([argparse.Namespace, PosixPath]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _tensors(entries: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in entries.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        elif isinstance(value, Mapping):
            yield from _tensors(value, f"{prefix}{key}.")


def _settings(whole: Mapping[str, Any], beside_the_weights: bool) -> dict[str, Any]:
    """The checkpoint's own entries, and those of the command line or configuration in it."""
    entries: list[tuple[str, Any]] = []
    for part in (*map(whole.get, _SETTINGS), whole):
        part = vars(part) if isinstance(part, argparse.Namespace) else part
        entries += part.items() if isinstance(part, Mapping) else ()
    return {
        key: value
        for key, value in entries
        if value is not None and (beside_the_weights or not isinstance(value, Tensor))
    }


def _timm_arguments(settings: dict[str, Any]) -> dict[str, Any]:
    given = {"global_pool": settings.get("gp"), "bn_eps": settings.get("bn_eps")}
    return given | dict(settings.get("model_kwargs", {}))


def _data_config(settings: dict[str, Any]) -> dict[str, Any]:
    config = {key: settings[key] for key in _CROP if settings.get(key)}
    levels = {
        found[1]: value
        for key, value in settings.items()
        if value is not None and (found := _LEVEL.fullmatch(str(key)))
    }
    # One number alone is something else, such as the spread of the initial weights.
    if len(levels) == 2 or not any(isinstance(value, int | float) for value in levels.values()):
        config |= {key: _per_channel(value) for key, value in levels.items()}
    sizes = [settings.get(key) for key in _SIZES]
    if size := next(filter(None, [*sizes, settings.get("model_kwargs", {}).get("img_size")]), None):
        sides = tuple(size) if isinstance(size, list | tuple) else (size,)
        channels = () if len(sides) > 2 else (settings.get("in_chans", 3),)
        config["input_size"] = channels + sides * (2 if len(sides) == 1 else 1)
    return config


def _per_channel(values: Any) -> list[Any]:
    values = values.flatten().tolist() if isinstance(values, Tensor) else values
    each = list(values) if isinstance(values, list | tuple) else [values]
    return each * 3 if len(each) == 1 else each


def _names(entries: Mapping[str, Any]) -> list[str] | None:
    key = next((key for key in _NAMES if isinstance(entries.get(key), list | tuple | dict)), None)
    if key is None:
        return None
    names = entries[key]
    if isinstance(names, dict):
        if key == "class_to_idx" or all(isinstance(value, int) for value in names.values()):
            names = sorted(names, key=names.__getitem__)
        else:
            names = [names[number] for number in sorted(names, key=int)]
    return [str(name) for name in names]
