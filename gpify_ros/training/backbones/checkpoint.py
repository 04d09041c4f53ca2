"""The state of a run after its last whole epoch, as one safetensors file."""

from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from gpify_ros.destination import check_writable, write_new
from gpify_ros.errors import InputError

_FORMAT = "gpify_ros checkpoint"


@dataclass(frozen=True)
class Progress:
    epochs: int
    network: dict[str, Tensor]
    adam: dict[int, dict[str, Tensor]]
    held: Tensor
    """Which photos the network never trains on."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: str
    """A digest of the photos, the starting weights and every setting."""

    def read(self) -> Progress | None:
        """None for a new run, which may replace only the checkpoint of a finished one."""
        check_writable(self.path.parent)
        if not self.path.exists():
            return None
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                notes = file.metadata() or {}
        except (safetensors.SafetensorError, OSError):
            notes = {}
        way_out = "delete it, or choose another file with --checkpoint"
        if notes.get("format") != _FORMAT:
            raise InputError(f"{self.path} is not a checkpoint, or is damaged: {way_out}")
        if notes["run"] != self.run and notes["finished"] == "True":
            return None
        if notes["run"] != self.run:
            raise InputError(
                f"{self.path} is from an unfinished run with other photos or settings: {way_out}"
            )
        tensors = safetensors.torch.load(self.path.read_bytes())
        progress = Progress(int(notes["epochs"]), {}, {}, tensors.pop("held"))
        for key, tensor in tensors.items():
            owner, _, name = key.partition("/")
            home = (
                progress.network if owner == "network" else progress.adam.setdefault(int(owner), {})
            )
            home[name] = tensor
        return progress

    def write(self, progress: Progress, finished: bool) -> None:
        owners = {"network": progress.network} | ({} if finished else progress.adam)
        tensors = {
            f"{owner}/{name}": tensor.cpu().contiguous().clone()
            for owner, state in owners.items()
            for name, tensor in state.items()
        }
        notes = {
            "format": _FORMAT,
            "run": self.run,
            "epochs": progress.epochs,
            "finished": finished,
        }
        text = {name: str(value) for name, value in notes.items()}
        write_new(self.path, safetensors.torch.save(tensors | {"held": progress.held}, text), True)
