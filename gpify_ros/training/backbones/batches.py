"""Batches that depend on the seed and the epoch alone, however many processes share them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from torch.utils.data import DataLoader, default_collate

from gpify_ros.errors import InputError
from gpify_ros.model.framing import network_input
from gpify_ros.model.manifest import Preprocessing
from gpify_ros.training.augment import augmented
from gpify_ros.training.backbones.ranks import Ranks

_MAX_WORKERS = 16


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

    def of(self, epochs: range, ranks: Ranks) -> Iterator[Any]:
        """This process's pixels and labels. One loader serves all epochs, so it never drains."""
        if self.size < 2 * ranks.count:
            raise InputError(f"{ranks.count} processes need a --batch of {2 * ranks.count} or more")
        on_gpu = ranks.device.type == "cuda"
        loader: DataLoader[Any] = DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            sampler=(keys for epoch in epochs for keys in self.keys(epoch, ranks)),
            # On a CPU the network needs every core.
            num_workers=min(_MAX_WORKERS, (os.cpu_count() or 1) // ranks.here) if on_gpu else 0,
            worker_init_fn=_one_thread,
            pin_memory=on_gpu,
        )
        return iter(loader)

    def keys(self, epoch: int, ranks: Ranks) -> Iterator[tuple[int, list[int]]]:
        """timm's MixUp blends a batch with its mirror image, so a process takes whole pairs."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.paths))
        for pairs in order[: self.per_epoch * self.size].reshape(self.per_epoch, -1, 2):
            own = pairs[ranks.rank :: ranks.count]
            yield epoch, [*own[:, 0].tolist(), *own[::-1, 1].tolist()]

    def __getitem__(self, key: tuple[int, list[int]]) -> Any:
        epoch, indices = key
        return default_collate([(self._view(epoch, i), self.labels[i]) for i in indices])

    def _view(self, epoch: int, index: int) -> np.ndarray:
        rgb = network_input(self.paths[index], self.preprocessing)
        return augmented(rgb, np.random.default_rng([self.seed, epoch, index]))


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)
