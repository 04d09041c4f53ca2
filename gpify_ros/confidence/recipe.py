"""The default recipe: from labelled features to a scorer with a threshold. See docs/method.md."""

from collections.abc import Callable

import numpy as np
import torch

from gpify_ros.confidence.bank import Bank
from gpify_ros.confidence.calibration import Logistic, fit_logit_scale, fit_pr
from gpify_ros.confidence.evidence import Goal
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.fitting import Fit
from gpify_ros.confidence.held_out import HeldOut, cross_validate
from gpify_ros.confidence.scorer import GPify
from gpify_ros.confidence.scores import gpify
from gpify_ros.confidence.threshold import estimate_threshold

# With no unknowns to train against, more steps make every frame likelier, known or not.
FLOW_STOPS = (20,)
FLOW_STOPS_AGAINST_UNKNOWNS = (20, 80, 320)
# Pr's prior. It is not the goal's share, so that a change of goal moves only the threshold.
PRIOR_UNKNOWN = 0.5


# Callers often collect their features inside no_grad() or inference_mode(), and fit there too.
@torch.inference_mode(False)
@torch.enable_grad()
def fit_default(
    examples: Examples,
    goal: Goal,
    seed: int,
    report: Callable[[float], None] = lambda share_done: None,
) -> tuple[GPify, Bank]:
    stops = FLOW_STOPS_AGAINST_UNKNOWNS if len(examples.unknown) else FLOW_STOPS
    known, unknowns = cross_validate(examples, stops, seed, report)

    # The couplings stop where held-out likelihood best tells known from unknown.
    maps = [_pr_map(known, unknowns, column) for column in range(len(stops))]
    stop = min(range(len(stops)), key=lambda column: maps[column].loss)

    fit = Fit(examples, torch.ones_like(examples.labels, dtype=torch.bool), seed)
    fit.fit_base(known.log_radii)
    next(fit.train_flow((stops[stop],), examples.unknown))
    scorer = fit.scorer.eval()
    scorer.head, scorer.takes_probabilities = examples.head, examples.from_probabilities
    scorer.pr_slope.fill_(maps[stop].slope)
    scorer.pr_intercept.fill_(maps[stop].intercept)
    labels = examples.labels[known.photos]
    if examples.logits is None:
        scorer.logit_scale.fill_(fit_logit_scale(known.logits, labels))

    def confidence(rows: HeldOut) -> np.ndarray:
        pr = scorer.in_distribution_probability(rows.log_likelihoods[:, stop])
        softmax = (scorer.logit_scale * rows.logits).softmax(-1)
        return (gpify(softmax, pr).amax(-1) * scorer.has_photos[softmax.argmax(-1)]).numpy()

    right = known.logits.argmax(-1) == labels
    scorer.threshold, evidence = estimate_threshold(
        confidence(known),
        right.numpy(),
        [confidence(rows) for rows in unknowns],
        examples.classes,
        goal,
        len(examples.unknown),
    )
    pr = scorer.in_distribution_probability(known.log_likelihoods[:, stop])
    scorer.evidence = evidence.with_pr(pr.tolist())
    final, logits = (
        examples.final(examples.features)[known.photos],
        scorer.logit_scale * known.logits,
    )
    return scorer, Bank.sampled(final, logits, labels, seed, examples.head)


def _pr_map(known: HeldOut, unknowns: list[HeldOut], column: int) -> Logistic:
    """Each set of unknowns weighs the same, however many photos it has."""
    sets = [rows.log_likelihoods[:, column] for rows in (known, *unknowns)]
    shares = [1 - PRIOR_UNKNOWN] + [PRIOR_UNKNOWN / len(unknowns)] * len(unknowns)
    weights = [torch.full_like(s, share / len(s)) for s, share in zip(sets, shares, strict=True)]
    values = torch.cat(sets)
    return fit_pr(values, torch.arange(len(values)) < len(sets[0]), torch.cat(weights))
