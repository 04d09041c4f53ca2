"""Chooses how long and how fast a backbone learns."""

import math
from dataclasses import dataclass

from torch import nn

from gpify_ros.errors import InputError
from gpify_ros.model.manifest import Schedule

MIXUP = 0.2
# Epochs, batch, learning rate and cosine, by `from_scratch` and by whether it is a transformer.
# Those from scratch are the paper's (section 5.1).
_DEFAULTS = {
    (True, False): (300, 256, 8e-3, True),
    (True, True): (300, 128, 1e-4, False),
    (False, False): (10, 32, 1e-4, True),
    (False, True): (10, 32, 1e-5, True),
}


@dataclass(frozen=True)
class Training:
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


def learning_rate_at(schedule: Schedule, share_done: float) -> float:
    annealing = (1 + math.cos(math.pi * share_done)) / 2 if schedule.cosine else 1
    return schedule.learning_rate * annealing
