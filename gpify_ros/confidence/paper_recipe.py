"""Fits the paper's recipe (GPify, sections 5.2 and 5.3). See docs/method.md."""

import math
from collections.abc import Callable

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from gpify_ros.confidence.bank import Bank
from gpify_ros.confidence.cuda import ReplayedStep, full_float32
from gpify_ros.confidence.evidence import Goal, Reference
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.fitting import seeded
from gpify_ros.confidence.folds import fold_numbers
from gpify_ros.confidence.linear_head import fit_linear_head
from gpify_ros.confidence.paper import SAMPLES, PaperGPify, share_no_likelier
from gpify_ros.confidence.scores import gpify
from gpify_ros.confidence.stand_ins import between_classes
from gpify_ros.confidence.threshold import estimate_threshold

EPOCHS = 300
BATCH = 256
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.01
# 1 comes first, so that it wins a tie. The paper's optima lie near it, where the grid is finest.
STDS = (1.0, *np.geomspace(0.5, 2, 24), *np.geomspace(2, 50, 11)[1:])


def fit_paper(
    examples: Examples,
    reference: Reference,
    goal: Goal,
    seed: int,
    device: torch.device,
    report: Callable[[float], None] = lambda share_done: None,
) -> tuple[PaperGPify, Bank]:
    """One fold sets the threshold, and the rest fit the flow.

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
    scorer = fit_flow(features[for_flow], logits[for_flow], right[for_flow], seed, device, report)
    scorer.head, scorer.reference = head, reference
    scorer.has_photos.copy_(labels.bincount(minlength=classes) > 0)

    def confidence(rows: Tensor) -> np.ndarray:
        scores = scorer(rows)
        return np.asarray(scores.confidence * scorer.has_photos[scores.class_id])

    unknowns = [between_classes(features, labels, seed)[held], examples.unknown[:, 0]]
    scorer.threshold, evidence = estimate_threshold(
        confidence(features[held]),
        right[held].numpy(),
        [confidence(rows) for rows in unknowns if len(rows)],
        classes,
        goal,
        len(examples.unknown),
    )
    scorer.evidence = evidence.with_pr(scorer(features[held]).in_distribution_probability.tolist())
    return scorer, Bank.sampled(features, logits, labels, seed, head)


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
) -> PaperGPify:
    """The flow and all three reference sets. `right` marks the rows that `logits` get right."""
    features = features.to(device, copy=True)
    with seeded(seed), full_float32(device):
        scorer = PaperGPify(features.shape[1], logits.shape[1], len(features)).to(device)
        _maximise_likelihood(scorer, features, report)
        noise = torch.randn(SAMPLES, scorer.dim).to(device)
    scorer.requires_grad_(False).eval().zero_grad()
    scorer.has_photos.fill_(True)

    stds = STDS if right.any() and not right.all() else STDS[:1]
    with full_float32(device):
        own, softmax = scorer.log_likelihood(features), logits.to(device).softmax(-1)
        sampled = [scorer.sample_log_likelihood(std * noise) for std in stds]

    def separation(index: int) -> float:
        confidence = gpify(softmax, share_no_likelier(sampled[index], own)).amax(-1)
        return float(roc_auc_score(right, confidence.cpu()))

    best = max(range(len(stds)), key=separation) if len(stds) > 1 else 0
    scorer.sample_std.fill_(stds[best])
    scorer.reference_set(Reference.TRAIN).copy_(own)
    scorer.reference_set(Reference.STD_1).copy_(sampled[0])
    scorer.reference_set(Reference.OPTIMISED).copy_(sampled[best])
    return scorer.cpu()


def _maximise_likelihood(
    scorer: PaperGPify, features: Tensor, report: Callable[[float], None]
) -> None:
    on_gpu, rate = features.is_cuda, features.new_tensor(LEARNING_RATE)
    optimiser = torch.optim.Adam(
        scorer.flow.parameters(),
        rate,  # A tensor, so that a CUDA graph follows the schedule.
        weight_decay=WEIGHT_DECAY,
        fused=on_gpu or torch.__version__ >= "2.4",
        capturable=on_gpu,
    )

    def descend(batch: Tensor) -> None:
        optimiser.zero_grad()
        scorer.log_likelihood(batch).mean().neg().backward()
        optimiser.step()

    step = ReplayedStep(descend, features.device) if on_gpu else descend
    for epoch in range(EPOCHS):
        rate.fill_(LEARNING_RATE * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2)
        for batch in features[torch.randperm(len(features))].split(BATCH):
            step(batch)
        report((epoch + 1) / EPOCHS)
