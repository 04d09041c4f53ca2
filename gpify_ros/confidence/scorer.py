"""The scorer of the default recipe."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gpify_ros.confidence.density import Density
from gpify_ros.confidence.evidence import Goal
from gpify_ros.confidence.scores import Scorer
from gpify_ros.confidence.whitening import Whitening


class GPify(Scorer):
    """Scores a network's features and logits. Make one with `GPify.fit`."""

    logit_scale: Tensor
    pr_slope: Tensor
    pr_intercept: Tensor

    def __init__(self, dim: int | Sequence[int], classes: int) -> None:
        """`dim` may list the widths of several feature vectors that are laid end to end."""
        widths = tuple(dim) if isinstance(dim, Sequence) else (dim,)
        super().__init__(sum(widths), classes)
        self.whitening = Whitening(widths)
        self.density = Density(len(self.whitening.centre), classes)
        self.head: nn.Linear | None = None
        """A network's own last layer, on the last of the feature vectors."""
        self.register_buffer("logit_scale", torch.ones(()))
        self.register_buffer("pr_slope", torch.zeros(()))
        self.register_buffer("pr_intercept", torch.zeros(()))
        self.float()  # Whatever torch's default dtype is.

    @staticmethod
    def fit(
        features: Any,
        logits: Any,
        labels: Any,
        groups: Any = None,
        *,
        max_risk: float = Goal.max_risk,
        unknown_share: float = Goal.unknown_share,
        seed: int = 0,
    ) -> "GPify":
        """Fit on a network's outputs for photos that it was not trained on.

        `features` is `(N, D)`, `logits` is `(N, C)` and `labels` holds `N` class numbers, as
        tensors or arrays. Probabilities or their logarithms may take the place of the logits. Rows
        that share a value in `groups`, such as their recording, are held out together.
        """
        # Fitting needs SciPy and scikit-learn, which a node should not wait to import.
        from gpify_ros.confidence.examples import Examples
        from gpify_ros.confidence.fitting import torch_defaults
        from gpify_ros.confidence.recipe import fit_default

        with torch_defaults():
            examples = Examples.checked(features, logits, labels, groups)
            return fit_default(examples, Goal(max_risk, unknown_share), seed)[0]

    def logits_and_log_likelihood(self, features: Tensor) -> tuple[Tensor, Tensor]:
        whitened = self.whitening(features)
        if self.head is None:
            return self.logit_scale * self.cosines(whitened), self.density(whitened)
        return self.head(features[..., -self.head.in_features :]), self.density(whitened)

    def cosines(self, whitened: Tensor) -> Tensor:
        """The head: each class's cosine. A class with no photos gets less than any cosine."""
        return torch.where(self.has_photos, self.density.base.cosines(whitened), -2.0)

    def in_distribution_probability(self, log_likelihood: Any) -> Tensor:
        """`Pr(x) = sigmoid(pr_slope * log_likelihood + pr_intercept)`."""
        return torch.sigmoid(self.pr_log_odds(log_likelihood))

    def pr_log_odds(self, log_likelihood: Any) -> Tensor:
        return self.pr_slope * self._tensor(log_likelihood) + self.pr_intercept
