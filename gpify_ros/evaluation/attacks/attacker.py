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

MAX_BATCH = {"cpu": 8, "cuda": 64}
# For what a batch keeps until its backward pass. On a Jetson, running out ends the process.
BATCH_BYTES = 2**30
MISCLASSIFIED, ACCEPTED = "misclassified", "accepted"
SURE = {"softmax over 90%": 0.9, "softmax over 95%": 0.95, "softmax over 99%": 0.99}


class Attacker:
    def __init__(self, backbone: Backbone, scorer: Scorer, device: torch.device) -> None:
        self.backbone = deepcopy(backbone).to(device)
        self._scorer = deepcopy(scorer).to(device)
        self.batch = max(1, min(MAX_BATCH[device.type], BATCH_BYTES // _activation_bytes(backbone)))
        """How many images to attack at once."""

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


def _activation_bytes(backbone: Backbone) -> int:
    """What autograd keeps for one image, besides the weights."""
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    size = backbone.preprocessing.size
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda kept: kept):
        backbone(torch.zeros(1, size, size, 3, requires_grad=True))
    weights = {weight.untyped_storage().data_ptr() for weight in backbone.parameters()}
    return max(1, sum(size for address, size in sizes.items() if address not in weights))
