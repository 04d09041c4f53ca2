"""Turns a `device` setting into a torch device."""

import re

import torch

from gpify_ros.errors import InputError
from gpify_ros.settings import DEVICE


def choose_device(setting: str) -> tuple[torch.device, str]:
    """The device, and the reason for it, which a robot's log should show."""
    setting = str(setting)  # A torch.device reads the same.
    match = re.fullmatch(DEVICE, setting)
    if not match:
        raise InputError(f"device is {setting!r}: give auto, cpu, cuda or cuda:N")
    if setting == "cpu":
        return torch.device("cpu"), "as asked"
    if not torch.cuda.is_available():
        why = "torch finds no GPU" if torch.version.cuda else "this torch was built without CUDA"
        if setting == "auto":
            return torch.device("cpu"), why
        raise InputError(f"device is {setting}, but {why}: use cpu, or repair the CUDA install")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"device is {setting}, but the last GPU here is cuda:{count - 1}")
    return torch.device("cuda", index), torch.cuda.get_device_name(index)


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
