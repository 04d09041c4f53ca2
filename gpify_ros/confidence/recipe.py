"""The default recipe: from labelled features to a scorer with a threshold. See docs/method.md."""

from collections.abc import Callable
from dataclasses import replace

import torch

from gpify_ros.confidence.calibration import fit_logit_scale, fit_pr
from gpify_ros.confidence.evidence import UNKNOWN_SHARE, Evidence, check_max_risk
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.fitting import Fit
from gpify_ros.confidence.held_out import FLOW_STOPS, HeldOut, cross_validate, stream_weights
from gpify_ros.confidence.scorer import GPify, gpify
from gpify_ros.confidence.threshold import choose_threshold


# Callers often collect their features inside no_grad() or inference_mode(), and fit there too.
@torch.inference_mode(False)
@torch.enable_grad()
def fit_default(
    examples: Examples,
    max_risk: float,
    seed: int,
    report: Callable[[float], None] = lambda share_done: None,
) -> GPify:
    check_max_risk(max_risk)
    known, unknown = cross_validate(examples, seed, report)
    stream = HeldOut.joined([known, unknown])
    weight = stream_weights(known, unknown)
    is_known = torch.arange(len(weight)) < len(known.labels)

    # The couplings stop where held-out likelihood best tells known from unknown.
    maps = [fit_pr(column, is_known, weight) for column in stream.log_likelihoods.T]
    stop = min(range(len(maps)), key=lambda index: maps[index].loss)

    fit = Fit(examples, torch.ones_like(examples.labels, dtype=torch.bool), seed)
    fit.fit_base(known.log_radii)
    next(fit.train_flow((FLOW_STOPS[stop],)))
    scorer = fit.scorer.eval()
    scorer.pr_slope.fill_(maps[stop].slope)
    scorer.pr_intercept.fill_(maps[stop].intercept)
    if examples.logits is None:
        scorer.logit_scale.fill_(fit_logit_scale(known.logits, known.labels))
        stream = replace(stream, logits=stream.logits * scorer.logit_scale)

    pr = scorer.in_distribution_probability(stream.log_likelihoods[:, stop])
    answer = stream.logits.argmax(-1)
    confidence = gpify(stream.logits.softmax(-1), pr).amax(-1) * scorer.has_photos[answer]
    right = is_known & (answer == stream.labels)
    choice = choose_threshold(
        confidence.numpy(), right.numpy(), weight.numpy(), examples.classes, max_risk
    )
    accepted = weight * (confidence >= choice.threshold)
    scorer.threshold = choice.threshold
    scorer.evidence = Evidence(
        photos=len(known.labels),
        accuracy=right[is_known].double().mean().item(),
        max_risk=max_risk,
        unknown_share=UNKNOWN_SHARE,
        known_accepted=(accepted[is_known].sum() / weight[is_known].sum()).item(),
        unknown_accepted=(accepted[~is_known].sum() / weight[~is_known].sum()).item(),
        risk=choice.risk,
        lowest_supported_risk=choice.lowest_supported_risk,
        flow_steps=FLOW_STOPS[stop],
    )
    return scorer
