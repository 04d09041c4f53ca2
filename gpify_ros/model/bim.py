"""The basic iterative method (GPify, sections 3.2 and 6), on batches of 8-bit pixels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gpify_ros.confidence.cuda_graph import full_float32
from gpify_ros.errors import InputError


@dataclass(frozen=True)
class Budget:
    """In grey levels, of which there are 255."""

    step: float = 1.0
    limit: float = 16.0
    iterations: int = 100

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= 255 or not 0 < self.step <= self.limit:
            raise InputError(
                f"a step of {self.step:g} and a budget of {self.limit:g} do not fit: give grey "
                "levels, with a budget from 1 to 255 and a step no larger"
            )


class AttackState(NamedTuple):
    """What an attacker makes of a batch."""

    objective: Tensor
    """One value for each image, which the attack raises."""
    reached: Mapping[str, Tensor]
    """For each snapshot, which images qualify."""


def bim(
    look: Callable[[Tensor, Tensor], AttackState],
    pixels: Tensor,
    labels: Tensor,
    budget: Budget,
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each snapshot's name, and the indices and pixels of images that have first reached it.

    `look` always gets whole grey levels, as a camera would give. An image that has reached every
    snapshot leaves the batch.
    """
    original = pixels.float()
    current, alive = original.clone(), torch.arange(len(pixels), device=pixels.device)
    done: dict[str, Tensor] = {}
    # Rounding must not carry a pixel past the budget.
    limit = int(budget.limit)
    for iteration in range(budget.iterations + 1):
        with torch.enable_grad(), full_float32(pixels.device):
            shown = current[alive].round().requires_grad_()
            seen = look(shown, labels[alive])
            total = seen.objective.sum()
        for name, reached in seen.reached.items():
            taken = done.setdefault(name, torch.zeros_like(labels, dtype=torch.bool))
            if (new := reached & ~taken[alive]).any():
                taken[alive[new]] = True
                yield name, alive[new], shown.detach()[new].byte()
        going = ~torch.stack(list(done.values())).all(0)[alive]
        if iteration == budget.iterations or not going.any():
            return
        with full_float32(pixels.device):
            (gradient,) = torch.autograd.grad(total, shown)
        alive, moved = alive[going], (current[alive] + budget.step * gradient.sign())[going]
        current[alive] = moved.clamp(original[alive] - limit, original[alive] + limit).clamp(0, 255)
