"""Reads a classifier's weights and settings as training frameworks save them.

Other tensors are left out only if they are known to play no part in the network's answer.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PosixPath
from typing import Any

import safetensors.torch
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from gpify_ros.errors import InputError, brief, listed
from gpify_ros.model.backbone import last_layer
from gpify_ros.training.class_names import FolderOrder

State = dict[str, Tensor]
AUXILIARY_HEADS = ("aux1.", "aux2.", "AuxLogits.")

# DataParallel, torch.compile, FSDP and activation checkpointing may wrap any submodule.
_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")
_COUNTERS = ("num_batches_tracked", "total_ops", "total_params", "mean_value")
# These match a whole word of a tensor's name.
_AVERAGE = re.compile(r"ema|swa|avg|averaged?|shadow")
_TRAINING = re.compile(
    rf"{_AVERAGE.pattern}|teacher|aux|auxiliary|\w*loss(es|fn)?|crit|criterion|criteria|focal|"
    r"metrics?|acc|accuracy|auroc|precision|recall|confmat|confusion|tp|fp|tn|correct|total|"
    r"best|epoch|steps?|updates|opt|optim|optimi[sz]ers?|scheduler|scaler|rng|example"
)
_STAGE = re.compile(r"train|val|valid|validation|test")
_CALIBRATION = re.compile(r"scal(e|es|ing)|temp|temperature|norm|gain|logits?|calib\w*")
_LEVELS = {
    "mean": "mean",
    "means": "mean",
    "mu": "mean",
    "std": "std",
    "stds": "std",
    "sigma": "std",
}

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


def filled(
    create: Callable[[int], nn.Module], state: State, name: str
) -> tuple[nn.Module, dict[str, list[float]]]:
    """The network, with as many classes as the saved head has.

    With it come the `mean` and `std` that a wrapper normalises its input by, if it holds any.
    """
    create, state = cache(create), _unwrapped(state)
    head = f"{last_layer(create(2))}.weight"
    networks = {
        key.removesuffix(head): create(len(value))
        for key, value in state.items()
        if f".{key}".endswith(f".{head}") and value.dim() == 2
    } or {"": create(2)}
    misfits = {at: _misfits(network, _under(at, state)) for at, network in networks.items()}
    if not (copies := [at for at in networks if not misfits[at]]):
        raise InputError(
            f"the weights do not fit {name} (they differ in "
            f"{listed(min(misfits.values(), key=len))}): name their architecture, as NAME for "
            f"timm's or {TORCHVISION}NAME, or use GPify.fit from Python"
        )
    used = {at: {key: state[at + key] for key in _shapes(networks[at])} for at in copies}
    prefix = _chosen(used)
    network = networks[prefix]
    # The network's own dictionary carries the versions that some layers ask for.
    complete = network.state_dict()
    complete.update(
        {key: used[prefix].get(_WRAPPER.sub("", key), v) for key, v in complete.items()}
    )
    network.load_state_dict(complete)
    taken = {at + key for at in copies for key in used[at]}
    extras = {key: value for key, value in state.items() if key not in taken}
    return network, _levels(extras, prefix, len(used[prefix][head]), name)


def _unwrapped(state: State) -> State:
    plain: State = {}
    for key, value in state.items():
        first = plain.setdefault(_WRAPPER.sub("", key), value)
        if first is not value and not torch.equal(first, value):
            raise _several(f"{key} is there with and without its wrapper")
    return plain


def _under(prefix: str, state: State) -> State:
    return {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}


def _is_unused(key: str) -> bool:
    return key.startswith(AUXILIARY_HEADS) or key.endswith(_COUNTERS)


def _shapes(network: nn.Module) -> dict[str, torch.Size]:
    state = _unwrapped(network.state_dict())
    return {key: value.shape for key, value in state.items() if not _is_unused(key)}


def _misfits(network: nn.Module, state: State) -> list[str]:
    """What is missing, has another shape, or is left over inside the network's own layers."""
    wanted, layers = _shapes(network), dict(network.named_children())
    found = {
        key: value.shape
        for key, value in state.items()
        if key in wanted or (key.partition(".")[0] in layers and not _is_unused(key))
    }
    return sorted(key for key in wanted | found if wanted.get(key) != found.get(key))


def _chosen(copies: dict[str, State]) -> str:
    """The prefix of the trained weights, where a moving average of them is saved too."""
    first, *others = [at for at in copies if not _has_word(at, _AVERAGE)] or copies
    for other in others:
        if not all(torch.equal(value, copies[other][key]) for key, value in copies[first].items()):
            raise _several(f"{first}* and {other}*")
    return first


def _several(which: str) -> InputError:
    return InputError(
        f"the weights hold more than one network ({which}): "
        "save the one to keep alone, with torch.save(network.state_dict(), FILE)"
    )


def _levels(extras: State, prefix: str, classes: int, name: str) -> dict[str, list[float]]:
    """The normalisation among the tensors that are not the network's. The rest must be inert."""
    found: dict[str, set[tuple[float, ...]]] = {"mean": set(), "std": set()}
    levels, unknown = [], []
    for key, value in extras.items():
        own = _beside(prefix, key)
        if _is_unused(own) or _has_word(own, _TRAINING):
            continue
        level = next((_LEVELS[word] for word in _words(own) if word in _LEVELS), None)
        if level and value.numel() in (1, 3):
            found[level].add(tuple(value.flatten().expand(3).tolist()))
            levels.append(key)
        elif not (_has_word(own, _STAGE) or _is_count_or_class_weights(own, value, classes)):
            unknown.append(key)
    if levels and any(len(values) != 1 for values in found.values()):
        unknown += levels
    if unknown:
        raise InputError(
            f"the weights hold {listed(unknown)}, which {name} lacks and which may change its "
            "answers: if they do not, save the network's own state_dict alone, or else use "
            "GPify.fit from Python"
        )
    return {level: list(values.pop()) for level, values in found.items() if values}


def _beside(prefix: str, key: str) -> str:
    """A tensor's name without the wrappers that it shares with the network."""
    for wrapper in prefix.split(".")[:-1]:
        key = key.removeprefix(f"{wrapper}.")
    return key


def _is_count_or_class_weights(key: str, value: Tensor, classes: int) -> bool:
    if not value.is_floating_point():
        return value.dim() == 0 or key.endswith(".fn")  # torchmetrics' false negatives.
    named = key.endswith(("weight", "weights")) and not _has_word(key, _CALIBRATION)
    return named and value.shape == (classes,)


def _words(key: str) -> list[str]:
    return re.findall("[a-z]+", key.lower())


def _has_word(key: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, _words(key)))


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
