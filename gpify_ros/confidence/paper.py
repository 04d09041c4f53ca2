"""The scorer of the paper's recipe (GPify, sections 4.1 and 5.2)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from gpify_ros.confidence.evidence import Reference
from gpify_ros.confidence.flow import Flow
from gpify_ros.confidence.scores import Scorer

COUPLINGS = 10
HIDDEN = 512
SAMPLES = 1000
_LOG_TAU = math.log(math.tau)


class PaperGPify(Scorer):
    """A linear head, a flow on raw features, and `Pr` as an empirical distribution function."""

    sample_std: Tensor

    def __init__(
        self, dim: int, classes: int, flow_photos: int, reference: Reference = Reference.OPTIMISED
    ) -> None:
        super().__init__(dim, classes)
        self.reference = reference
        self.head = nn.Linear(dim, classes)
        self.flow = Flow(dim, COUPLINGS, HIDDEN)
        self.register_buffer("sample_std", torch.ones(()))
        for name in Reference:
            size = flow_photos if name == Reference.TRAIN else SAMPLES
            self.register_buffer(f"reference_{name.value}", torch.zeros(size))

    def extra_repr(self) -> str:
        return f"reference={self.reference.value}"

    def reference_set(self, reference: Reference) -> Tensor:
        """The log-likelihoods of the paper's set `S`."""
        return self.get_buffer(f"reference_{reference.value}")

    def log_likelihood(self, features: Tensor) -> Tensor:
        u, log_determinant = self.flow(features)
        return torch.add(-0.5 * (u.square().sum(-1) + self.dim * _LOG_TAU), log_determinant)

    def sample_log_likelihood(self, u: Tensor) -> Tensor:
        """Of the features that these draws from the base stand for. Overflow counts as remote."""
        return self.log_likelihood(self.flow.inverse(u)).nan_to_num(-1e30, -1e30, -1e30)

    def logits_and_log_likelihood(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(features), self.log_likelihood(features)

    def in_distribution_probability(self, log_likelihood: Any) -> Tensor:
        return share_no_likelier(self.reference_set(self.reference), self._tensor(log_likelihood))


def share_no_likelier(reference: Tensor, log_likelihood: Tensor) -> Tensor:
    """The paper's `Pr(x)`.

    >>> share_no_likelier(torch.tensor([1.0, 2.0, 3.0, 4.0]), torch.tensor([0.0, 2.0])).tolist()
    [0.0, 0.5]
    """
    return (reference <= log_likelihood.unsqueeze(-1)).to(log_likelihood.dtype).mean(-1)
