"""Finds a network's weights among all that a training framework saved with them.

Other tensors are left out only if they are known to play no part in the network's answer.
"""

import re
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from gpify_ros.errors import InputError, listed
from gpify_ros.model.networks import last_layer
from gpify_ros.training.classifiers.saved import TORCHVISION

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
