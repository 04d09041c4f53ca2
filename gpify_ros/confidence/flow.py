"""A normalizing flow of affine couplings (GPify, section 3.5)."""

import torch
from torch import Tensor, nn


def _network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    last = nn.Linear(hidden, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), last)


class Coupling(nn.Module):
    """Scales and shifts one half of a vector by amounts that the other half decides.

    `moved' = moved * exp(log_scale(fixed)) + shift(fixed)`, so the log-determinant is the sum of
    the log-scales. With `preserve_volume` they are centred, and it is zero. A new coupling is
    the identity.
    """

    def __init__(self, dim: int, hidden: int, moves_first: bool, preserve_volume: bool) -> None:
        super().__init__()
        self.split = dim // 2
        self.moves_first = moves_first
        self.preserve_volume = preserve_volume
        moved = self.split if moves_first else dim - self.split
        self.scale = _network(dim - moved, hidden, moved)
        self.shift = _network(dim - moved, hidden, moved)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        moved, fixed = self._halves(x)
        log_scale, shift = self._affine(fixed)
        return self._join(moved * log_scale.exp() + shift, fixed), log_scale.sum(-1)

    def inverse(self, u: Tensor) -> Tensor:
        moved, fixed = self._halves(u)
        log_scale, shift = self._affine(fixed)
        return self._join((moved - shift) * (-log_scale).exp(), fixed)

    def _affine(self, fixed: Tensor) -> tuple[Tensor, Tensor]:
        log_scale = self.scale(fixed).tanh()
        if self.preserve_volume:
            log_scale = log_scale - log_scale.mean(-1, keepdim=True)
        return log_scale, self.shift(fixed)

    def _halves(self, x: Tensor) -> tuple[Tensor, Tensor]:
        first, second = x[..., : self.split], x[..., self.split :]
        return (first, second) if self.moves_first else (second, first)

    def _join(self, moved: Tensor, fixed: Tensor) -> Tensor:
        return torch.cat((moved, fixed) if self.moves_first else (fixed, moved), dim=-1)


class Flow(nn.Module):
    """Couplings on alternating halves, from data `x` to the base distribution's `u`.

    >>> u, log_determinant = Flow(dim=4, couplings=2, hidden=8)(torch.ones(4))
    >>> u.tolist(), log_determinant.item()
    ([1.0, 1.0, 1.0, 1.0], 0.0)
    """

    def __init__(
        self, dim: int, couplings: int, hidden: int, preserve_volume: bool = False
    ) -> None:
        super().__init__()
        self.couplings = nn.ModuleList(
            Coupling(dim, hidden, index % 2 == 0, preserve_volume) for index in range(couplings)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        log_determinant = torch.zeros_like(x[..., 0])
        for coupling in self.couplings:
            x, term = coupling(x)
            log_determinant = log_determinant + term
        return x, log_determinant

    def inverse(self, u: Tensor) -> Tensor:
        for coupling in reversed(self.couplings):
            assert isinstance(coupling, Coupling)
            u = coupling.inverse(u)
        return u
