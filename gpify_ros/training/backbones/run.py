"""One run of backbone training, from its start or its checkpoint to its end."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.fitting import seeded
from gpify_ros.confidence.folds import look_alike_groups
from gpify_ros.confidence.linear_head import fit_linear_head
from gpify_ros.dataset import Dataset
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.framing import network_input, squared
from gpify_ros.model.manifest import Schedule
from gpify_ros.model.probes import FrameProbes
from gpify_ros.model.weights import Weights
from gpify_ros.progress import Report, tracked
from gpify_ros.threads import READERS, threaded_map
from gpify_ros.training.backbones.batches import Batches
from gpify_ros.training.backbones.checkpoint import Checkpoint, Progress
from gpify_ros.training.backbones.descent import Descent
from gpify_ros.training.backbones.hold_out import held_photos
from gpify_ros.training.backbones.ranks import Ranks
from gpify_ros.training.features import extract_features

_log = logging.getLogger(__name__)
_THUMBNAIL = 8
_PHOTOS_FOR_THE_HEAD = 20_000


@dataclass(frozen=True)
class Run:
    backbone: Backbone
    dataset: Dataset
    """All the photos."""
    schedule: Schedule
    seed: int
    ranks: Ranks
    report: Report
    hold_out: bool = True
    recordings: list[int] | None = None

    def finish(self, path: Path) -> tuple[nn.Linear, Tensor]:
        """Train the backbone in place. Return its head, and which photos it never saw."""
        with seeded(self.seed):
            head = nn.Linear(self.backbone.widths()[-1], len(self.dataset.classes))
        network = nn.Sequential(self.backbone.network, head.requires_grad_(False))
        checkpoint = Checkpoint(path, self._digest())
        progress = self.ranks.from_first(lambda: self._resume(checkpoint) or self._start(head))
        if progress.epochs < self.schedule.epochs:
            seen = self.dataset.only(~progress.held.numpy())
            preprocessing, batch = self.backbone.preprocessing, self.schedule.batch
            batches = Batches(seen.paths, seen.labels, preprocessing, batch, self.seed)
            descent = Descent(self.backbone, head, self.schedule, self.ranks, progress)
            for progress in descent.epochs(batches, self.report):
                if self.ranks.first:
                    checkpoint.write(progress, progress.epochs == self.schedule.epochs)
        network.load_state_dict(progress.network)
        return head, progress.held

    def _digest(self) -> str:
        start, settings = Weights.of(self.backbone), (self.seed, self.hold_out, self.recordings)
        given = (start.digest, start.spec.name, start.preprocessing, self.schedule, settings)
        text = repr((*given, self.dataset.labels)).encode()
        return hashlib.sha256(text + b"".join(self.dataset.digests)).hexdigest()

    def _resume(self, checkpoint: Checkpoint) -> Progress | None:
        if progress := checkpoint.read():
            done = f"{progress.epochs} of {self.schedule.epochs}"
            _log.warning("Resuming from %s, after epoch %s.", checkpoint.path, done)
        return progress

    def _start(self, head: nn.Linear) -> Progress:
        labels, classes = torch.tensor(self.dataset.labels), len(self.dataset.classes)
        held = torch.zeros(len(labels), dtype=torch.bool)
        look: Callable[[], Tensor] = self._colours if self.schedule.from_scratch else self._features
        if self.hold_out or not self.schedule.from_scratch:
            features = look()
        if self.hold_out:
            recordings = None if self.recordings is None else torch.tensor(self.recordings)
            examples = Examples(features[:, None], labels, classes, groups=recordings)
            groups = look_alike_groups(examples, self.seed)
            held = torch.from_numpy(held_photos(labels.numpy(), groups, self.seed))
        if not self.schedule.from_scratch:
            # The large first gradients of a random head would undo the pretraining.
            seen = np.random.default_rng(self.seed).permutation(np.flatnonzero(~held))
            seen = seen[:_PHOTOS_FOR_THE_HEAD]
            head = fit_linear_head(features[seen], labels[seen], classes)
        return Progress(0, nn.Sequential(self.backbone.network, head).state_dict(), {}, held)

    def _features(self) -> Tensor:
        final = self.backbone.final_only()
        weights, probes, device = Weights.of(final), FrameProbes.record(final), self.ranks.device
        paths = self.dataset.paths
        return extract_features(paths, weights, probes, device, self.report, views=1)[:, 0]

    def _colours(self) -> Tensor:
        """An untrained network cannot tell what looks alike, so thumbnails stand in."""

        def thumbnail(path: Path) -> np.ndarray:
            return squared(network_input(path, self.backbone.preprocessing), _THUMBNAIL)

        paths = self.dataset.paths
        pending = threaded_map(thumbnail, paths, READERS)
        found = np.stack(list(tracked(pending, len(paths), "Sorting photos", self.report)))
        rows = torch.from_numpy(found).flatten(1).float()
        return rows - rows.mean(0)
