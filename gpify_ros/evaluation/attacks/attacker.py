"""An attacker who has the model's weights."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from gpify_ros.confidence.paper import PaperGPify
from gpify_ros.confidence.scorer import GPify
from gpify_ros.confidence.scores import Scorer
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.bim import Look

BATCH = {"cpu": 8, "cuda": 64}
MISCLASSIFIED, ACCEPTED = "misclassified", "accepted"
SURE = {"softmax over 90%": 0.9, "softmax over 95%": 0.95, "softmax over 99%": 0.99}


class Attacker:
    def __init__(self, backbone: Backbone, scorer: Scorer, device: torch.device) -> None:
        self.backbone = deepcopy(backbone).to(device)
        self._scorer = deepcopy(scorer).to(device)

    def fool_softmax(self, pixels: Tensor, labels: Tensor) -> Look:
        """The paper's attack, which knows nothing of the flow."""
        logits, _ = self._scorer.logits_and_log_likelihood(self.backbone(pixels))
        wrong, softmax = logits.argmax(-1) != labels, logits.softmax(-1).amax(-1)
        sure = {name: wrong & (softmax > level) for name, level in SURE.items()}
        return Look(cross_entropy(logits, labels, reduction="none"), {MISCLASSIFIED: wrong} | sure)

    def misclassify(self, pixels: Tensor, labels: Tensor) -> Look:
        objective, reached = self.fool_softmax(pixels, labels)
        return Look(objective, {MISCLASSIFIED: reached[MISCLASSIFIED]})

    def fool_gpify(self, pixels: Tensor, labels: Tensor) -> Look:
        """Raises the best wrong class's softmax and `Pr` together, until the model accepts it."""
        features = self.backbone(pixels)
        logits, log_likelihood = self._scorer.logits_and_log_likelihood(features)
        # A class with no photos is never accepted, so it is no aim.
        aims = logits.log_softmax(-1).masked_fill(~self._scorer.has_photos, -torch.inf)
        best_wrong = aims.scatter(1, labels[:, None], -torch.inf).amax(-1)
        grain = self._scorer.grain_of(pixels)
        scores = self._scorer(features.detach(), grain=grain.detach())
        log_likelihood = self._scorer.with_grain(log_likelihood, grain)
        objective = best_wrong + logsigmoid(self._log_odds(log_likelihood))
        return Look(objective, {ACCEPTED: scores.accepted & (scores.class_id != labels)})

    def _log_odds(self, log_likelihood: Tensor) -> Tensor:
        """Of `Pr`. The paper's is a staircase with no gradient, so a logistic curve stands in."""
        scorer = self._scorer
        if isinstance(scorer, GPify):
            return scorer.pr_log_odds(log_likelihood)
        assert isinstance(scorer, PaperGPify)
        reference = scorer.reference_set(scorer.reference)
        low, middle, high = reference.quantile(reference.new_tensor([0.27, 0.5, 0.73]))
        return torch.div(2 * (log_likelihood - middle), (high - low).clamp(min=1e-6))
