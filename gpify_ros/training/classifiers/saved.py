"""Reads weights, and whatever their file says about them. No code in a file is run."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from gpify_ros.errors import InputError, brief

CONFIG = "config.json"
_IN_A_FOLDER = ("model.safetensors", "pytorch_model.bin")
_NESTS = ("state_dict", "model_state_dict", "model", "net")
# From DataParallel, torch.compile and Lightning.
_WRAPPERS = ("module.", "_orig_mod.", "model.")
_NAMES = ("label_names", "class_names", "classes", "class_to_idx")


@dataclass(frozen=True)
class Saved:
    state: dict[str, Tensor]
    architecture: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    """For timm's constructor."""
    data_config: dict[str, Any] = field(default_factory=dict)
    """Preprocessing, in timm's words."""
    names: list[str] | None = None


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


def _folder(folder: Path) -> Saved:
    files = [folder / name for name in _IN_A_FOLDER if (folder / name).is_file()]
    if not files or not (folder / CONFIG).is_file():
        raise InputError(f"{folder} lacks {CONFIG} or {_IN_A_FOLDER[0]}: give a checkpoint file")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        architecture = config["architecture"]
    except (ValueError, KeyError) as error:
        raise InputError(f"{folder / CONFIG} is not timm's ({brief(error)}): mend it") from error
    data_config, arguments = config.get("pretrained_cfg", config), config.get("model_args") or {}
    arguments = {"global_pool": config.get("global_pool")} | arguments
    return Saved(_file(files[0]).state, architecture, arguments, data_config, _names(config))


def _file(path: Path) -> Saved:
    read = safetensors.torch.load_file if path.suffix == ".safetensors" else _unpickle
    whole: Any = read(path)
    state = next((whole[key] for key in _NESTS if isinstance(whole.get(key), Mapping)), whole)
    state = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    if not state:
        raise InputError(f"{path} holds no weights: save them as state_dict")
    while wrapper := next((w for w in _WRAPPERS if all(n.startswith(w) for n in state)), None):
        state = {name.removeprefix(wrapper): value for name, value in state.items()}
    # timm's and torchvision's training scripts store their command line.
    given = vars(whole["args"]) if isinstance(whole.get("args"), argparse.Namespace) else {}
    architecture = whole.get("arch") if "arch" in whole and "version" in whole else None
    arguments = {"global_pool": given.get("gp")} | (given.get("model_kwargs") or {})
    return Saved(state, architecture, arguments, given, _names(whole))


def _unpickle(path: Path) -> Any:
    if torch.__version__ < "2.6":
        # CVE-2025-32434.
        raise InputError(
            f"torch {torch.__version__} cannot read {path} without the risk of running code: "
            "save it as safetensors, or train on a computer with torch 2.6 or later"
        )
    with torch.serialization.safe_globals([argparse.Namespace, PosixPath]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _names(entries: Mapping[str, Any]) -> list[str] | None:
    key = next((key for key in _NAMES if isinstance(entries.get(key), list | tuple | dict)), None)
    if key is None:
        return None
    names = entries[key]
    if isinstance(names, dict):
        names = sorted(names, key=names.__getitem__) if key == "class_to_idx" else [
            names[number] for number in sorted(names, key=int)
        ]  # fmt: skip
    return [str(name) for name in names]
