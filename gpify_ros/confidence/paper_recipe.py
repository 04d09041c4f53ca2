"""The paper's recipe (GPify, sections 5.2 and 5.3). See docs/method.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from gpify_ros.confidence.cross_validation import fold_numbers, pseudo_unknowns, seeded
from gpify_ros.confidence.cuda_graph import GraphedStep, full_float32
from gpify_ros.confidence.evidence import Reference
from gpify_ros.confidence.examples import NEVER, Examples, FeatureBank
from gpify_ros.confidence.flow import Flow
from gpify_ros.confidence.recipe import FittedRecipe, GrainFitter, HeldOutPhotos
from gpify_ros.confidence.scorer import (
    SAMPLES,
    PaperScorer,
    gpify,
    normal_log_likelihood,
    paper_flow,
    share_no_likelier,
)

EPOCHS = 300
BATCH = 256
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.01
# 1 comes first, so that it wins a tie. The paper's optima lie near it, where the grid is finest.
STDS = (1.0, *np.geomspace(0.5, 2, 24), *np.geomspace(2, 50, 11)[1:])


def fit_linear_head(features: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """scikit-learn's logistic regression. A class with no photos never wins."""
    present = labels.unique()
    rows = torch.zeros(1, features.shape[1] + 1)
    if len(present) > 1:
        fitted = LogisticRegression(max_iter=2000).fit(features.numpy(), labels.numpy())
        rows = torch.tensor(np.c_[fitted.coef_, fitted.intercept_], dtype=torch.float32)
    if len(present) == 2:
        # One logit, shared out so that softmax is its sigmoid.
        rows = torch.cat([-rows, rows]) / 2
    head: nn.Linear = nn.utils.skip_init(nn.Linear, features.shape[1], classes)
    head.requires_grad_(False)
    head.weight.zero_()[present] = rows[:, :-1]
    head.bias.fill_(NEVER)[present] = rows[:, -1]
    return head


@dataclass(frozen=True)
class PaperRecipe:
    reference: Reference = Reference.OPTIMISED
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    raw_features = True

    def fit(
        self,
        examples: Examples,
        seed: int,
        report: Callable[[float], None] = lambda share_done: None,
        fit_grain: GrainFitter = lambda scorer: None,
    ) -> FittedRecipe:
        """One fold is held out for the threshold, and the rest fit the flow. It has no grain.

        Where the examples bring no head, half of that rest fits one.
        """
        features, labels, classes = examples.features[:, 0], examples.labels, examples.classes
        folds = fold_numbers(examples, seed)
        held = folds == _fold_to_hold(folds, labels)
        rest = (~held).nonzero()[:, 0]
        rest = rest[torch.randperm(len(rest), generator=torch.Generator().manual_seed(seed))]
        for_flow = rest = rest[labels[rest].argsort(stable=True)]
        if (head := examples.head) is not None:
            logits = head(features)
        else:
            for_head, for_flow = rest[0::2], rest[1::2]
            head = fit_linear_head(features[for_head], labels[for_head], classes)
            other_head = fit_linear_head(features[for_flow], labels[for_flow], classes)
            logits = head(features).index_copy(0, for_head, other_head(features[for_head]))
        right = logits.argmax(-1) == labels
        scorer = fit_flow(
            *(features[for_flow], logits[for_flow], right[for_flow], seed, self.device, report),
            head=head,
            has_photos=labels.bincount(minlength=classes) > 0,
            reference=self.reference,
        )
        photos, unknown = held.nonzero()[:, 0], examples.unknown[:, 0]
        sets = (
            (photos, features[held]),
            (photos, pseudo_unknowns(features, labels, seed)[held]),
            (len(labels) + torch.arange(len(unknown)), unknown),
        )
        known, *unknowns = (
            HeldOutPhotos(numbers, *scorer.logits_and_log_likelihood(rows))
            for numbers, rows in sets
            if len(rows)
        )
        bank = FeatureBank.sampled(features, logits, labels, seed, head)
        return FittedRecipe(scorer, bank, known, unknowns)


def _fold_to_hold(folds: Tensor, labels: Tensor) -> int:
    """The largest of those that leave the most classes a photo for both head and flow."""

    def merit(fold: int) -> tuple[int, int]:
        return int((labels[folds != fold].bincount() > 1).sum()), int((folds == fold).sum())

    return max(map(int, folds.unique()), key=merit)


@torch.inference_mode(False)
@torch.enable_grad()
def fit_flow(
    features: Tensor,
    logits: Tensor,
    right: Tensor,
    seed: int,
    device: torch.device,
    report: Callable[[float], None] = lambda share_done: None,
    *,
    head: nn.Linear | None = None,
    has_photos: Tensor | None = None,
    reference: Reference = Reference.OPTIMISED,
    epochs: int | None = None,
) -> PaperScorer:
    """The flow and all three reference sets. `right` marks the rows that `logits` get right.

    Without a `head`, only the scorer's likelihoods mean anything.
    """
    features, (dim, classes) = features.to(device, copy=True), (features.shape[1], logits.shape[1])
    with seeded(seed), full_float32(device):
        untrained_head, flow = nn.Linear(dim, classes), paper_flow(dim).to(device)
        _maximise_likelihood(flow, features, epochs or EPOCHS, report)
        noise = torch.randn(SAMPLES, dim).to(device)
    flow.requires_grad_(False).zero_grad()

    stds = STDS if right.any() and not right.all() else STDS[:1]
    with full_float32(device):
        own, softmax = normal_log_likelihood(flow, features), logits.to(device).softmax(-1)
        sampled = [sample_log_likelihood(flow, std * noise) for std in stds]

    def separation(index: int) -> float:
        confidence = gpify(softmax, share_no_likelier(sampled[index], own)).amax(-1)
        return float(roc_auc_score(right, confidence.cpu()))

    best = max(range(len(stds)), key=separation) if len(stds) > 1 else 0
    sets = {Reference.TRAIN: own, Reference.STD_1: sampled[0], Reference.OPTIMISED: sampled[best]}
    return PaperScorer(
        untrained_head if head is None else head,
        flow.cpu(),
        torch.ones(classes, dtype=torch.bool) if has_photos is None else has_photos,
        {name: values.cpu().clone() for name, values in sets.items()},
        reference,
        float(stds[best]),
    )


def sample_log_likelihood(flow: Flow, u: Tensor) -> Tensor:
    """Of the features that these draws from the base stand for. Overflow counts as remote."""
    return normal_log_likelihood(flow, flow.inverse(u)).nan_to_num(-1e30, -1e30, -1e30)


def _maximise_likelihood(
    flow: Flow, features: Tensor, epochs: int, report: Callable[[float], None]
) -> None:
    on_gpu, rate = features.is_cuda, features.new_tensor(LEARNING_RATE)
    optimiser = torch.optim.Adam(
        flow.parameters(),
        rate,  # A tensor, so that a CUDA graph follows the schedule.
        weight_decay=WEIGHT_DECAY,
        fused=on_gpu or torch.__version__ >= "2.4",
        capturable=on_gpu,
    )

    def descend(batch: Tensor) -> None:
        optimiser.zero_grad()
        normal_log_likelihood(flow, batch).mean().neg().backward()
        optimiser.step()

    step = GraphedStep(descend, features.device) if on_gpu else descend
    for epoch in range(epochs):
        rate.fill_(LEARNING_RATE * (1 + math.cos(math.pi * epoch / epochs)) / 2)
        for batch in features[torch.randperm(len(features))].split(BATCH):
            step(batch)
        report((epoch + 1) / epochs)
