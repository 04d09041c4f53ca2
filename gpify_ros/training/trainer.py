"""The training loop of a backbone: batches, MixUp and optimiser steps."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from timm.data import Mixup
from timm.layers import convert_sync_batchnorm
from timm.utils import NativeScaler
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, default_collate

from gpify_ros.errors import InputError
from gpify_ros.images.preprocessing import Preprocessing, network_input
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.manifest import Schedule
from gpify_ros.parallel import ProgressCallback
from gpify_ros.training.distributed import ProcessGroup
from gpify_ros.training.features import augmented

MIXUP = 0.2
_MAX_WORKERS = 16


@dataclass(frozen=True)
class TrainingState:
    epochs: int
    network: dict[str, Tensor]
    adam: dict[int, dict[str, Tensor]]
    held: Tensor
    """Which photos the network never trains on."""


def learning_rate_at(schedule: Schedule, share_done: float) -> float:
    annealing = (1 + math.cos(math.pi * share_done)) / 2 if schedule.cosine else 1
    return schedule.learning_rate * annealing


@dataclass(frozen=True)
class Batches:
    paths: Sequence[Path]
    labels: Sequence[int]
    preprocessing: Preprocessing
    wanted_size: int
    seed: int

    @property
    def size(self) -> int:
        return min(self.wanted_size, len(self.paths) // 2 * 2)

    @property
    def per_epoch(self) -> int:
        return len(self.paths) // self.size

    def of(self, epochs: range, group: ProcessGroup) -> Iterator[Any]:
        """This process's pixels and labels. One loader serves all epochs, so it never drains."""
        if self.size < 2 * group.count:
            raise InputError(f"{group.count} processes need a --batch of {2 * group.count} or more")
        on_gpu = group.device.type == "cuda"
        loader: DataLoader[Any] = DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=(keys for epoch in epochs for keys in self.keys(epoch, group)),
            # On a CPU the network needs every core.
            num_workers=min(_MAX_WORKERS, (os.cpu_count() or 1) // group.here) if on_gpu else 0,
            worker_init_fn=_one_thread,
            pin_memory=on_gpu,
        )
        return iter(loader)

    def keys(self, epoch: int, group: ProcessGroup) -> Iterator[tuple[int, list[int]]]:
        """timm's MixUp blends a batch with its mirror image, so a process takes whole pairs."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.paths))
        for pairs in order[: self.per_epoch * self.size].reshape(self.per_epoch, -1, 2):
            own = pairs[group.rank :: group.count]
            yield epoch, [*own[:, 0].tolist(), *own[::-1, 1].tolist()]

    def __getitem__(self, key: tuple[int, list[int]]) -> Any:
        epoch, indices = key
        return default_collate([(self._view(epoch, i), self.labels[i]) for i in indices])

    def _view(self, epoch: int, index: int) -> np.ndarray:
        rgb = network_input(self.paths[index], self.preprocessing)
        return augmented(rgb, np.random.default_rng([self.seed, epoch, index]))


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)


def precision(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    # Older GPUs only emulate bfloat16.
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


class Trainer:
    """Works on a copy of the backbone and the head."""

    def __init__(
        self,
        backbone: Backbone,
        head: nn.Linear,
        schedule: Schedule,
        group: ProcessGroup,
        start: TrainingState,
    ) -> None:
        self._schedule, self._group, self._start = schedule, group, start
        self._dtype, self._classes = precision(group.device), head.out_features
        backbone = deepcopy(backbone).to(group.device)
        self._normalise = backbone.normalise
        network = nn.Sequential(backbone.network, deepcopy(head))
        network.load_state_dict(start.network)
        on_gpu = group.device.type == "cuda"
        if on_gpu and group.count > 1:
            # torch's own converter drops the activations inside timm's norm layers.
            network = convert_sync_batchnorm(network)
        network.to(group.device).to(memory_format=torch.channels_last).requires_grad_().train()
        if not schedule.from_scratch:
            # Small batches of blended photos would spoil the pretrained statistics.
            for layer in network.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()
        self._network = network
        self._shared = DistributedDataParallel(network) if group.count > 1 else network
        self._adam = torch.optim.Adam(network.parameters(), fused=on_gpu or None)
        self._adam.load_state_dict(self._adam.state_dict() | {"state": start.adam})
        # The fused kernel walks all of a weight's tensors in one order, and a file has no strides.
        for weight, state in self._adam.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                state[name] = torch.empty_like(weight).copy_(state[name])
        self._scaler = NativeScaler(group.device.type) if self._dtype == torch.float16 else None

    def epochs(self, batches: Batches, report: ProgressCallback) -> Iterator[TrainingState]:
        """The state after each remaining epoch."""
        remaining = range(self._start.epochs, self._schedule.epochs)
        loaded, steps = batches.of(remaining, self._group), batches.per_epoch
        for epoch in remaining:
            # timm draws MixUp's blend from NumPy's global state. All processes must draw the same.
            np.random.seed([batches.seed, epoch])
            torch.manual_seed(hash((batches.seed, epoch, self._group.rank)))
            for step, (pixels, labels) in enumerate(islice(loaded, steps), epoch * steps):
                self._step(pixels, labels, batches.size, step / (steps * self._schedule.epochs))
                report("Training the backbone", (step + 1) / (steps * self._schedule.epochs))
            weights = self._network.state_dict()
            if not all(weight.isfinite().all() for weight in weights.values()):
                raise InputError(f"training diverged in epoch {epoch + 1}: lower --learning-rate")
            yield TrainingState(
                epoch + 1, weights, self._adam.state_dict()["state"], self._start.held
            )

    def _step(self, pixels: Tensor, labels: Tensor, whole_batch: int, share_done: float) -> None:
        device = self._group.device
        self._adam.param_groups[0]["lr"] = learning_rate_at(self._schedule, share_done)
        images, targets = Mixup(MIXUP, label_smoothing=0, num_classes=self._classes)(
            self._normalise(pixels.to(device, non_blocking=True)),
            labels.to(device, non_blocking=True),
        )
        exact = self._dtype == torch.float32
        with nullcontext() if exact else torch.autocast(device.type, self._dtype):
            total = cross_entropy(self._shared(images), targets, reduction="sum")
        # DistributedDataParallel averages over processes, whose shares may differ in size.
        loss = total * self._group.count / whole_batch
        self._adam.zero_grad()
        if self._scaler:
            self._scaler(loss, self._adam)
        else:
            loss.backward()
            self._adam.step()
