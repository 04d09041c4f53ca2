"""Finds the frames whose label or status rounding in the backbone could have changed."""

from torch import Tensor

from gpify_ros.confidence.scorer import GPify
from gpify_ros.model.readout import Row

# About three times what bfloat16 typically moves a class's cosine by.
COSINE_ROUNDING = 0.0015
# The same for a network's own logits, as a share of the largest one's lead over their mean.
LOGIT_ROUNDING = 0.03


class CloseCall:
    def __init__(self, scorer: GPify, typical_features: Tensor) -> None:
        # What that rounding does to the log-odds of softmax, and of Pr.
        self._softmax_slack = COSINE_ROUNDING * 2**0.5 * scorer.logit_scale.item()
        if scorer.head is not None:
            logits, _ = scorer.logits_and_log_likelihood(typical_features)
            self._softmax_slack = LOGIT_ROUNDING * (logits.amax(-1) - logits.mean(-1)).max().item()
        concentration = scorer.density.base.concentrations.median().item()
        self._pr_slack = COSINE_ROUNDING * 2 * concentration * scorer.pr_slope.item()

    def __call__(self, row: Row, threshold: float) -> bool:
        softmax, pr = row.softmax_probability, row.in_distribution_probability
        softmax_slack = self._softmax_slack * softmax * (1 - softmax)
        pr_slack = self._pr_slack * pr * (1 - pr)
        return (
            row.margin < self._softmax_slack
            or abs(row.confidence - threshold) < softmax_slack + pr_slack
            or abs(pr - 0.5) < pr_slack
            or (pr > 0.5 and abs(softmax - threshold) < softmax_slack)
        )
