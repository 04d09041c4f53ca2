"""Adam with MixUp, in mixed precision on a GPU, over one process or several."""

from collections.abc import Iterator
from contextlib import nullcontext
from copy import deepcopy
from itertools import islice

import numpy as np
import torch
from timm.data import Mixup
from timm.layers import convert_sync_batchnorm
from timm.utils import NativeScaler
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from gpify_ros.errors import InputError
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.manifest import Schedule
from gpify_ros.progress import Report
from gpify_ros.training.backbones.batches import Batches
from gpify_ros.training.backbones.checkpoint import Progress
from gpify_ros.training.backbones.ranks import Ranks
from gpify_ros.training.backbones.schedule import MIXUP, learning_rate_at


def precision(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    # Older GPUs only emulate bfloat16.
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


class Descent:
    """Works on a copy of the backbone and the head."""

    def __init__(
        self, backbone: Backbone, head: nn.Linear, schedule: Schedule, ranks: Ranks, start: Progress
    ) -> None:
        self._schedule, self._ranks, self._start = schedule, ranks, start
        self._dtype, self._classes = precision(ranks.device), head.out_features
        backbone = deepcopy(backbone).to(ranks.device)
        self._normalise = backbone.normalise
        network = nn.Sequential(backbone.network, deepcopy(head))
        network.load_state_dict(start.network)
        on_gpu = ranks.device.type == "cuda"
        if on_gpu and ranks.count > 1:
            # torch's own converter drops the activations inside timm's norm layers.
            network = convert_sync_batchnorm(network)
        network.to(ranks.device).to(memory_format=torch.channels_last).requires_grad_().train()
        if not schedule.from_scratch:
            # Small batches of blended photos would spoil the pretrained statistics.
            for layer in network.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()
        self._network = network
        self._shared = DistributedDataParallel(network) if ranks.count > 1 else network
        self._adam = torch.optim.Adam(network.parameters(), fused=on_gpu or None)
        self._adam.load_state_dict(self._adam.state_dict() | {"state": start.adam})
        # The fused kernel walks all of a weight's tensors in one order, and a file has no strides.
        for weight, state in self._adam.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                state[name] = torch.empty_like(weight).copy_(state[name])
        self._scaler = NativeScaler(ranks.device.type) if self._dtype == torch.float16 else None

    def epochs(self, batches: Batches, report: Report) -> Iterator[Progress]:
        """The state after each remaining epoch."""
        remaining = range(self._start.epochs, self._schedule.epochs)
        loaded, steps = batches.of(remaining, self._ranks), batches.per_epoch
        for epoch in remaining:
            # timm draws MixUp's blend from NumPy's global state. All processes must draw the same.
            np.random.seed([batches.seed, epoch])
            torch.manual_seed(hash((batches.seed, epoch, self._ranks.rank)))
            for step, (pixels, labels) in enumerate(islice(loaded, steps), epoch * steps):
                self._step(pixels, labels, batches.size, step / (steps * self._schedule.epochs))
                report("Training the backbone", (step + 1) / (steps * self._schedule.epochs))
            weights = self._network.state_dict()
            if not all(weight.isfinite().all() for weight in weights.values()):
                raise InputError(f"training diverged in epoch {epoch + 1}: lower --learning-rate")
            yield Progress(epoch + 1, weights, self._adam.state_dict()["state"], self._start.held)

    def _step(self, pixels: Tensor, labels: Tensor, whole_batch: int, share_done: float) -> None:
        device = self._ranks.device
        self._adam.param_groups[0]["lr"] = learning_rate_at(self._schedule, share_done)
        images, targets = Mixup(MIXUP, label_smoothing=0, num_classes=self._classes)(
            self._normalise(pixels.to(device, non_blocking=True)),
            labels.to(device, non_blocking=True),
        )
        exact = self._dtype == torch.float32
        with nullcontext() if exact else torch.autocast(device.type, self._dtype):
            total = cross_entropy(self._shared(images), targets, reduction="sum")
        # DistributedDataParallel averages over processes, whose shares may differ in size.
        loss = total * self._ranks.count / whole_batch
        self._adam.zero_grad()
        if self._scaler:
            self._scaler(loss, self._adam)
        else:
            loss.backward()
            self._adam.step()
