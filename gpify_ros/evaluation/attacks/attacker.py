"""An attacker who has the model's weights."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from gpify_ros.confidence.paper import PaperGPify
from gpify_ros.confidence.scorer import GPify
from gpify_ros.confidence.scores import gpify
from gpify_ros.evaluation.attacks.bim import Look
from gpify_ros.model.model import Model

MISCLASSIFIED, ACCEPTED = "misclassified", "accepted"
SURE = {"softmax over 90%": 0.9, "softmax over 95%": 0.95, "softmax over 99%": 0.99}


class Attacker:
    def __init__(self, model: Model) -> None:
        self._backbone = deepcopy(model.backbone).to(model.device)
        self._scorer = deepcopy(model.scorer).to(model.device)
        self._threshold = model.threshold

    def fool_softmax(self, pixels: Tensor, labels: Tensor) -> Look:
        """The paper's attack, which knows nothing of the flow."""
        logits, _ = self._scorer.logits_and_log_likelihood(self._backbone(pixels))
        wrong, softmax = logits.argmax(-1) != labels, logits.softmax(-1).amax(-1)
        sure = {name: wrong & (softmax > level) for name, level in SURE.items()}
        return Look(cross_entropy(logits, labels, reduction="none"), {MISCLASSIFIED: wrong} | sure)

    def misclassify(self, pixels: Tensor, labels: Tensor) -> Look:
        objective, reached = self.fool_softmax(pixels, labels)
        return Look(objective, {MISCLASSIFIED: reached[MISCLASSIFIED]})

    def fool_gpify(self, pixels: Tensor, labels: Tensor) -> Look:
        """Raises the best wrong class's softmax and `Pr` together, until the model accepts it."""
        logits, log_likelihood = self._scorer.logits_and_log_likelihood(self._backbone(pixels))
        best_wrong = logits.log_softmax(-1).scatter(1, labels[:, None], -torch.inf).amax(-1)
        pr = self._scorer.in_distribution_probability(log_likelihood)
        accepted = gpify(logits.softmax(-1), pr).amax(-1) >= self._threshold
        objective = best_wrong + logsigmoid(self._log_odds(log_likelihood))
        return Look(objective, {ACCEPTED: accepted & (logits.argmax(-1) != labels)})

    def _log_odds(self, log_likelihood: Tensor) -> Tensor:
        """Of `Pr`. The paper's is a staircase with no gradient, so a logistic curve stands in."""
        scorer = self._scorer
        if isinstance(scorer, GPify):
            return scorer.pr_log_odds(log_likelihood)
        assert isinstance(scorer, PaperGPify)
        reference = scorer.reference_set(scorer.reference)
        low, middle, high = reference.quantile(reference.new_tensor([0.27, 0.5, 0.73]))
        return torch.div(2 * (log_likelihood - middle), (high - low).clamp(min=1e-6))
