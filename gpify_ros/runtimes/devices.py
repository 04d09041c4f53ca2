"""Turns a `device` setting into a torch device, and deals with a GPU that fails."""

import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import signature
from typing import ParamSpec, TypeVar

import torch

from gpify_ros.errors import InputError
from gpify_ros.settings import DEVICE

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_log = logging.getLogger(__name__)
_CPU = torch.device("cpu")
# torch raises most of these as a bare RuntimeError. The last is cuDNN's, when memory is short.
_GPU_FAILURE = re.compile("CUDA|CUBLAS|CUDNN|cuDNN|unable to find an engine")


def choose_device(setting: str) -> tuple[torch.device, str]:
    """A device that works, and the reason for it, which a robot's log should show."""
    setting = str(setting)  # A torch.device reads the same.
    match = re.fullmatch(DEVICE, setting)
    if not match:
        raise InputError(f"device is {setting!r}: give auto, cpu, cuda or cuda:N")
    if setting == "cpu":
        return _CPU, "as asked"
    if not torch.cuda.is_available():
        why = "torch finds no GPU" if torch.version.cuda else "this torch was built without CUDA"
        if setting == "auto":
            return _CPU, why
        raise InputError(f"device is {setting}, but {why}: use cpu, or repair the CUDA install")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"device is {setting}, but the last GPU here is cuda:{count - 1}")
    device = torch.device("cuda", index)
    try:
        # torch also calls a GPU available when it is full, or when it has no kernels for it.
        torch.ones(1, device=device).add(1).item()
        return device, torch.cuda.get_device_name(index)
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return _CPU, _give_up_gpu(setting, error)


def run_on_device(setting: str, work: Callable[[torch.device, str], Outcome]) -> Outcome:
    """`work(device, reason)`. If the GPU fails in it, `auto` does it again on the CPU."""
    device, reason = choose_device(setting)
    try:
        return work(device, reason)
    except RuntimeError as error:
        if device.type != "cuda" or not _GPU_FAILURE.search(str(error)):
            raise
        reason = _give_up_gpu(str(setting), error)
    # Only here has the traceback let go of the tensors, whose memory other programs may need.
    with suppress(RuntimeError):
        torch.cuda.empty_cache()
    return work(_CPU, reason)


def falls_back_to_cpu(command: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    """`run_on_device` for a function that takes a `device` setting and can be run again."""

    @wraps(command)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        given = signature(command).bind(*args, **kwargs)
        given.apply_defaults()
        setting = given.arguments["device"]

        def work(device: torch.device, reason: str) -> Outcome:
            given.arguments["device"] = "cpu" if device.type == "cpu" else setting
            return command(*given.args, **given.kwargs)

        # Each of torchrun's processes takes a GPU of its own, and none may leave it alone.
        return command(*args, **kwargs) if process_count() > 1 else run_on_device(setting, work)

    return run


def process_count() -> int:
    """How many `torchrun` started, on all machines."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "MASTER_ADDR" in os.environ else 1


def is_lost(device: torch.device) -> bool:
    """Whether the CUDA context no longer works, which only a new process repairs.

    After a fatal error, such as an illegal address, every CUDA call fails. Waiting for the device
    takes no memory, so it succeeds on a GPU that is only full.
    """
    if device.type != "cuda":
        return False
    try:
        torch.cuda.current_stream(device).synchronize()
    except RuntimeError:
        return True
    return False


def _give_up_gpu(setting: str, error: Exception) -> str:
    """The reason for the CPU, which only `auto` may take."""
    cause = re.split(r"\n|\. ", str(error).strip())[0]
    reason = f"the GPU failed ({cause:.200})"
    if setting != "auto":
        raise InputError(
            f"device is {setting}, but {reason}: use cpu, free the GPU's memory, or install a "
            "torch that is built for this GPU"
        ) from error
    _log.warning("The CPU takes over, because %s.", reason)
    return reason
