"""GPify's formula, and the scorer of each recipe. A scorer is built whole, and never changed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gpify_ros.confidence.density import Density, Whitening
from gpify_ros.confidence.evidence import Reference
from gpify_ros.confidence.flow import Flow
from gpify_ros.confidence.grain import Grain

# The paper's flow, and the size of its sampled reference sets.
COUPLINGS = 10
HIDDEN = 512
SAMPLES = 1000
# About three times what bfloat16 typically moves a class's cosine by.
COSINE_ROUNDING = 0.0015
# The same for a network's own logits, as a share of the largest one's lead over their mean.
LOGIT_ROUNDING = 0.03


def gpify(softmax: Tensor, pr: Tensor) -> Tensor:
    """`(softmax - 1/C) * Pr + 1/C` for each of `C` classes (GPify, section 4.3).

    With two classes, the second value is the sigmoid form of section 4.2.

    >>> gpify(torch.tensor([1.0, 0.0]), torch.tensor(0.5)).tolist()
    [0.75, 0.25]
    """
    chance = 1 / softmax.shape[-1]
    return (softmax - chance) * pr.unsqueeze(-1) + chance


class Scores(NamedTuple):
    """One value for each row of features, named as in `ClassificationConfidence`."""

    class_id: Tensor
    confidence: Tensor
    softmax_probability: Tensor
    in_distribution_probability: Tensor
    log_likelihood: Tensor
    class_confidences: Tensor
    margin: Tensor
    """How far the largest logit leads the next. The message does not carry it."""

    def arrays(self) -> dict[str, np.ndarray]:
        """On the CPU, with the scores in float32."""
        as_floats = {name: value.detach().float() for name, value in self._asdict().items()}
        values = as_floats | {"class_id": self.class_id}
        return {name: value.cpu().numpy() for name, value in values.items()}


class RoundingSlack(NamedTuple):
    """How far reduced precision in the backbone may move the log-odds of softmax, and of `Pr`."""

    softmax: float
    pr: float


class Scorer(nn.Module, ABC):
    """A head, a flow, and a map from the flow's log-likelihood to `Pr`. It has no threshold."""

    has_photos: Tensor

    def __init__(self, dim: int, has_photos: Tensor, grain: Grain | None = None) -> None:
        super().__init__()
        self.dim, self.classes, self.grain = dim, len(has_photos), grain
        self.register_buffer("has_photos", has_photos)

    @abstractmethod
    def logits_and_log_likelihood(self, features: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def in_distribution_probability(self, log_likelihood: Any) -> Tensor: ...

    @abstractmethod
    def pr_log_odds(self, log_likelihood: Any) -> Tensor:
        """Smooth, so that an attack has a gradient."""

    @abstractmethod
    def rounding_slack(self, typical_features: Tensor) -> RoundingSlack | None:
        """None for a scorer that needs its backbone in float32."""

    def reference_sets(self) -> dict[Reference, Tensor]:
        """The log-likelihoods of the paper's sets `S`, where it has the paper's flow."""
        return {}

    def grain_of(self, pixels: Tensor) -> Tensor:
        return pixels[:, 0, 0, 0].float() * 0 if self.grain is None else self.grain.forward(pixels)

    def with_grain(self, log_likelihood: Tensor, grain: Tensor | None) -> Tensor:
        if self.grain is None or grain is None:
            return log_likelihood
        return log_likelihood + self.grain.log_density(grain)

    def forward(self, features: Tensor, grain: Tensor | None = None) -> Scores:
        """Score `(..., D)` features with its own head."""
        return self.scores(*self.logits_and_log_likelihood(features), grain)

    def scores(self, logits: Tensor, log_likelihood: Tensor, grain: Tensor | None = None) -> Scores:
        log_likelihood, softmax = self.with_grain(log_likelihood, grain), logits.softmax(-1)
        pr = self.in_distribution_probability(log_likelihood)
        class_confidences, leaders = gpify(softmax, pr), logits.topk(2).values
        return Scores(
            class_id=logits.argmax(-1),
            confidence=class_confidences.amax(-1),
            softmax_probability=softmax.amax(-1),
            in_distribution_probability=pr,
            log_likelihood=log_likelihood,
            class_confidences=class_confidences,
            margin=leaders[..., 0] - leaders[..., 1],
        )

    def _tensor(self, values: Any) -> Tensor:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
        return tensor.to(next(self.parameters()))


class MixtureScorer(Scorer):
    """The default recipe's: whitening, a flow onto a mixture of classes, and a logistic `Pr`."""

    logit_scale: Tensor
    pr_slope: Tensor
    pr_intercept: Tensor

    def __init__(
        self,
        whitening: Whitening,
        density: Density,
        has_photos: Tensor,
        *,
        head: nn.Linear | None = None,
        grain: Grain | None = None,
        logit_scale: float = 1.0,
        pr_slope: float = 0.0,
        pr_intercept: float = 0.0,
    ) -> None:
        """`head` is a network's own last layer, on the last of the feature vectors."""
        super().__init__(sum(whitening.widths), has_photos, grain)
        self.whitening, self.density, self.head = whitening, density, head
        self.register_buffer("logit_scale", torch.tensor(logit_scale, dtype=torch.float32))
        self.register_buffer("pr_slope", torch.tensor(pr_slope, dtype=torch.float32))
        self.register_buffer("pr_intercept", torch.tensor(pr_intercept, dtype=torch.float32))
        self.float().requires_grad_(False).eval()  # Whatever torch's default dtype is.

    @staticmethod
    def empty_parts(widths: Sequence[int], classes: int) -> tuple[Whitening, Density, Tensor]:
        whitening = Whitening(tuple(widths))
        has_photos = torch.zeros(classes, dtype=torch.bool)
        return whitening, Density(len(whitening.centre), classes), has_photos

    @staticmethod
    def restored(widths: Sequence[int], state: Mapping[str, Tensor]) -> "MixtureScorer":
        classes = len(state["has_photos"])
        scorer = MixtureScorer(
            *MixtureScorer.empty_parts(widths, classes),
            head=nn.Linear(widths[-1], classes) if "head.weight" in state else None,
            grain=Grain() if "grain.filters" in state else None,
        )
        scorer.load_state_dict(state)
        return scorer

    def logits_and_log_likelihood(self, features: Tensor) -> tuple[Tensor, Tensor]:
        whitened = self.whitening(features)
        if self.head is None:
            logits = self.logit_scale * self.density.class_cosines(whitened, self.has_photos)
        else:
            logits = self.head(features[..., -self.head.in_features :])
        return logits, self.density(whitened)

    def in_distribution_probability(self, log_likelihood: Any) -> Tensor:
        """`Pr(x) = sigmoid(pr_slope * log_likelihood + pr_intercept)`."""
        return torch.sigmoid(self.pr_log_odds(log_likelihood))

    def pr_log_odds(self, log_likelihood: Any) -> Tensor:
        return self.pr_slope * self._tensor(log_likelihood) + self.pr_intercept

    def rounding_slack(self, typical_features: Tensor) -> RoundingSlack:
        softmax = COSINE_ROUNDING * 2**0.5 * self.logit_scale.item()
        if self.head is not None:
            logits, _ = self.logits_and_log_likelihood(typical_features)
            softmax = LOGIT_ROUNDING * (logits.amax(-1) - logits.mean(-1)).max().item()
        concentration = self.density.base.concentrations.median().item()
        return RoundingSlack(softmax, COSINE_ROUNDING * 2 * concentration * self.pr_slope.item())


class PaperScorer(Scorer):
    """The paper's (sections 4.1 and 5.2): a linear head, a flow on raw features, and an ECDF."""

    sample_std: Tensor

    def __init__(
        self,
        head: nn.Linear,
        flow: Flow,
        has_photos: Tensor,
        reference_sets: Mapping[Reference, Tensor],
        reference: Reference = Reference.OPTIMISED,
        sample_std: float = 1.0,
    ) -> None:
        super().__init__(head.in_features, has_photos)
        self.head, self.flow, self.reference = head, flow, reference
        self.register_buffer("sample_std", torch.tensor(sample_std, dtype=torch.float32))
        for name in Reference:
            self.register_buffer(f"reference_{name.value}", reference_sets[name])
        self.float().requires_grad_(False).eval()

    @staticmethod
    def restored(reference: Reference, state: Mapping[str, Tensor]) -> "PaperScorer":
        classes, dim = state["head.weight"].shape
        sets = {name: state[f"reference_{name.value}"] for name in Reference}
        head, has_photos = nn.Linear(dim, classes), state["has_photos"]
        scorer = PaperScorer(head, paper_flow(dim), has_photos, sets, reference)
        scorer.load_state_dict(state)
        return scorer

    def extra_repr(self) -> str:
        return f"reference={self.reference.value}"

    def reference_sets(self) -> dict[Reference, Tensor]:
        return {name: self.get_buffer(f"reference_{name.value}") for name in Reference}

    def log_likelihood(self, features: Tensor) -> Tensor:
        return normal_log_likelihood(self.flow, features)

    def logits_and_log_likelihood(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(features), self.log_likelihood(features)

    def in_distribution_probability(self, log_likelihood: Any) -> Tensor:
        reference = self.reference_sets()[self.reference]
        return share_no_likelier(reference, self._tensor(log_likelihood))

    def pr_log_odds(self, log_likelihood: Any) -> Tensor:
        """Its `Pr` is a staircase, so a logistic curve with the same spread takes its place."""
        reference = self.reference_sets()[self.reference]
        low, middle, high = reference.quantile(reference.new_tensor([0.27, 0.5, 0.73]))
        return torch.div(2 * (self._tensor(log_likelihood) - middle), (high - low).clamp(min=1e-6))

    def rounding_slack(self, typical_features: Tensor) -> None:
        """A flow on raw features magnifies rounding too much for reduced precision."""


def paper_flow(dim: int) -> Flow:
    return Flow(dim, COUPLINGS, HIDDEN)


def normal_log_likelihood(flow: Flow, features: Tensor) -> Tensor:
    """Under a flow onto the standard normal distribution."""
    u, log_determinant = flow(features)
    constant = features.shape[-1] * math.log(math.tau)
    return torch.add(-0.5 * (u.square().sum(-1) + constant), log_determinant)


def share_no_likelier(reference: Tensor, log_likelihood: Tensor) -> Tensor:
    """The paper's `Pr(x)`.

    >>> share_no_likelier(torch.tensor([1.0, 2.0, 3.0, 4.0]), torch.tensor([0.0, 2.0])).tolist()
    [0.0, 0.5]
    """
    return (reference <= log_likelihood.unsqueeze(-1)).to(log_likelihood.dtype).mean(-1)
