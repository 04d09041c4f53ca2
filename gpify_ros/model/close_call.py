"""Finds the frames whose label or status rounding in the backbone could have changed."""

from gpify_ros.confidence.scorer import GPify
from gpify_ros.model.readout import Row

# About three times what bfloat16 typically moves a class's cosine by.
COSINE_ROUNDING = 0.0015


class CloseCall:
    def __init__(self, scorer: GPify) -> None:
        # What that rounding does to the log-odds of softmax, and of Pr.
        self._softmax_slack = COSINE_ROUNDING * 2**0.5 * scorer.logit_scale.item()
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
