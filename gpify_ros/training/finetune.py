"""Trains a backbone on the user's classes, and resumes from a checkpoint."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from gpify_ros.confidence.cross_validation import look_alike_groups, seeded
from gpify_ros.confidence.evidence import MIN_PER_CLASS
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.paper_recipe import fit_linear_head
from gpify_ros.data.dataset import Dataset
from gpify_ros.destination import check_writable, write_new
from gpify_ros.errors import InputError
from gpify_ros.images.preprocessing import network_input, resize_square
from gpify_ros.model.backbone import Backbone, Weights
from gpify_ros.model.manifest import Schedule
from gpify_ros.parallel import READERS, ProgressCallback, threaded_map, tracked
from gpify_ros.runtimes.validation import FrameProbes
from gpify_ros.training.distributed import ProcessGroup
from gpify_ros.training.features import extract_features
from gpify_ros.training.trainer import Batches, Trainer, TrainingState

# Epochs, batch, learning rate and cosine, by `from_scratch` and by whether it is a transformer.
# Those from scratch are the paper's (section 5.1).
_DEFAULTS = {
    (True, False): (300, 256, 8e-3, True),
    (True, True): (300, 128, 1e-4, False),
    (False, False): (10, 32, 1e-4, True),
    (False, True): (10, 32, 1e-5, True),
}

HELD_OUT_SHARE = 0.4
MAX_PER_CLASS = 200
NEEDED_PER_CLASS = 2 * MIN_PER_CLASS

_FORMAT = "gpify_ros checkpoint"

_log = logging.getLogger(__name__)
_THUMBNAIL = 8
_PHOTOS_FOR_THE_HEAD = 20_000


@dataclass(frozen=True)
class TrainingOptions:
    """What a user asks for. None takes the default for the architecture."""

    from_scratch: bool = False
    epochs: int | None = None
    batch: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if self.batch is not None and (self.batch < 2 or self.batch % 2):
            raise InputError(
                f"--batch is {self.batch}, but MixUp pairs photos: give an even number"
            )
        if self.learning_rate is not None and not 0 < self.learning_rate < 1:
            raise InputError(f"--learning-rate is {self.learning_rate}: give one such as 0.0001")

    def schedule(self, network: nn.Module) -> Schedule:
        transformer = any("Attention" in type(layer).__name__ for layer in network.modules())
        epochs, batch, learning_rate, cosine = _DEFAULTS[self.from_scratch, transformer]
        return Schedule(
            from_scratch=self.from_scratch,
            epochs=self.epochs or epochs,
            batch=self.batch or batch,
            learning_rate=self.learning_rate or learning_rate,
            cosine=cosine,
        )


def held_photos(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Whole groups, so that near-duplicates stay on one side. Every class keeps photos on both."""
    random, counts = np.random.default_rng(seed), np.bincount(labels)
    wanted = np.clip(HELD_OUT_SHARE * counts, MIN_PER_CLASS, MAX_PER_CLASS)
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    held, taken = np.zeros(len(labels), bool), np.zeros_like(counts)
    for number in random.permutation(len(members)):
        adds = np.bincount(labels[members[number]], minlength=len(counts))
        nearer = np.abs(taken + adds - wanted).sum() < np.abs(taken - wanted).sum()
        lacking = (taken < MIN_PER_CLASS)[adds > 0].any()
        if (nearer or lacking) and (taken + adds < counts)[adds > 0].all():
            held[members[number]], taken = True, taken + adds
    # Only a class that is nearly all one group has to be cut.
    for label in np.flatnonzero(taken < MIN_PER_CLASS):
        rest = random.permutation(np.flatnonzero((labels == label) & ~held))
        held[rest[: MIN_PER_CLASS - taken[label]]] = True
    return held


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: str
    """A digest of the photos, the starting weights and every setting."""

    def read(self) -> TrainingState | None:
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
        state = TrainingState(int(notes["epochs"]), {}, {}, tensors.pop("held"))
        for key, tensor in tensors.items():
            owner, _, name = key.partition("/")
            home = state.network if owner == "network" else state.adam.setdefault(int(owner), {})
            home[name] = tensor
        return state

    def write(self, state: TrainingState, finished: bool) -> None:
        owners = {"network": state.network} | ({} if finished else state.adam)
        tensors = {
            f"{owner}/{name}": tensor.cpu().contiguous().clone()
            for owner, owned in owners.items()
            for name, tensor in owned.items()
        }
        notes = {
            "format": _FORMAT,
            "run": self.run,
            "epochs": state.epochs,
            "finished": finished,
        }
        text = {name: str(value) for name, value in notes.items()}
        write_new(self.path, safetensors.torch.save(tensors | {"held": state.held}, text), True)


@dataclass(frozen=True)
class TrainingRun:
    backbone: Backbone
    dataset: Dataset
    """All the photos."""
    schedule: Schedule
    seed: int
    group: ProcessGroup
    report: ProgressCallback
    hold_out: bool = True
    recordings: list[int] | None = None

    def finish(self, path: Path) -> tuple[nn.Linear, Tensor]:
        """Train the backbone in place. Return its head, and which photos it never saw."""
        with seeded(self.seed):
            head = nn.Linear(self.backbone.widths()[-1], len(self.dataset.classes))
        network = nn.Sequential(self.backbone.network, head.requires_grad_(False))
        checkpoint = Checkpoint(path, self._digest())
        state = self.group.from_first(lambda: self._resume(checkpoint) or self._start(head))
        if state.epochs < self.schedule.epochs:
            seen = self.dataset.only(~state.held.numpy())
            preprocessing, batch = self.backbone.preprocessing, self.schedule.batch
            batches = Batches(seen.paths, seen.labels, preprocessing, batch, self.seed)
            trainer = Trainer(self.backbone, head, self.schedule, self.group, state)
            for state in trainer.epochs(batches, self.report):
                if self.group.first:
                    checkpoint.write(state, state.epochs == self.schedule.epochs)
        network.load_state_dict(state.network)
        return head, state.held

    def _digest(self) -> str:
        start, settings = Weights.of(self.backbone), (self.seed, self.hold_out, self.recordings)
        given = (start.digest, start.spec.name, start.preprocessing, self.schedule, settings)
        text = repr((*given, self.dataset.labels)).encode()
        return hashlib.sha256(text + b"".join(self.dataset.digests)).hexdigest()

    def _resume(self, checkpoint: Checkpoint) -> TrainingState | None:
        if state := checkpoint.read():
            done = f"{state.epochs} of {self.schedule.epochs}"
            _log.warning("Resuming from %s, after epoch %s.", checkpoint.path, done)
        return state

    def _start(self, head: nn.Linear) -> TrainingState:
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
        return TrainingState(0, nn.Sequential(self.backbone.network, head).state_dict(), {}, held)

    def _features(self) -> Tensor:
        final = self.backbone.final_only()
        weights, probes, device = Weights.of(final), FrameProbes.record(final), self.group.device
        paths = self.dataset.paths
        return extract_features(paths, weights, probes, device, self.report, views=1)[:, 0]

    def _colours(self) -> Tensor:
        """An untrained network cannot tell what looks alike, so thumbnails stand in."""

        def thumbnail(path: Path) -> np.ndarray:
            return resize_square(network_input(path, self.backbone.preprocessing), _THUMBNAIL)

        paths = self.dataset.paths
        pending = threaded_map(thumbnail, paths, READERS)
        found = np.stack(list(tracked(pending, len(paths), "Sorting photos", self.report)))
        rows = torch.from_numpy(found).flatten(1).float()
        return rows - rows.mean(0)
