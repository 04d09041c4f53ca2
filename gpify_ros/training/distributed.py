"""This process's place among those that `torchrun` started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from gpify_ros.errors import InputError
from gpify_ros.runtimes.devices import choose_device, process_count

Value = TypeVar("Value")
# The others wait while the first looks at every photo.
_PATIENCE = timedelta(hours=12)


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    count: int = 1
    here: int = 1
    """How many run on this machine."""

    @property
    def first(self) -> bool:
        return self.rank == 0

    def from_first(self, work: Callable[[], Value]) -> Value:
        """Only the first process does it. All get its outcome, or its complaint."""
        if self.count == 1:
            return work()
        box: list[Any] = [None]
        if self.first:
            try:
                box[0] = work()
            except InputError as error:
                box[0] = error
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
        if isinstance(box[0], InputError):
            raise box[0]
        outcome: Value = box[0]
        return outcome


@contextmanager
def join_process_group(setting: str) -> Iterator[ProcessGroup]:
    if (count := process_count()) == 1:
        yield ProcessGroup(choose_device(setting)[0])
        return
    here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # All must be on the same kind of device, so here a GPU that fails is an error even for auto.
    if setting.startswith("cuda") or (setting == "auto" and torch.cuda.is_available()):
        own = f"cuda:{os.environ['LOCAL_RANK']}" if here > 1 else setting.replace("auto", "cuda")
        torch.cuda.set_device(device := choose_device(own)[0])
    else:
        device, _ = choose_device(setting)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield ProcessGroup(device, distributed.get_rank(), count, here)
    finally:
        distributed.destroy_process_group()
