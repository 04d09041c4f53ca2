import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from gpify_ros.confidence.calibration import fit_pr
from gpify_ros.confidence.threshold import BOUND_LEVEL, choose_threshold


@given(st.integers(0, 10**6), st.integers(2, 20), st.floats(0.01, 0.4), st.integers(1, 400))
def test_what_is_accepted_keeps_an_exact_binomial_bound(seed, classes, max_risk, count):
    random = np.random.default_rng(seed)
    confidence = np.round(1 - random.random(count) ** 3 * (1 - 1 / classes), 2)
    right = random.random(count) < confidence
    threshold = choose_threshold(confidence, right, np.ones(count), classes, max_risk).threshold
    assert threshold > 1 / classes
    accepted = right[confidence >= threshold]
    if threshold != 2.0:
        test = binomtest(int((~accepted).sum()), len(accepted), alternative="less")
        assert test.proportion_ci(BOUND_LEVEL).high <= max_risk + 1e-9


def test_no_unknown_is_let_in_just_because_the_risk_allows_it():
    confidence = np.r_[np.linspace(0.95, 0.99, 500), np.linspace(0.7, 0.9, 500)]
    choice = choose_threshold(confidence, np.arange(1000) < 500, np.ones(1000), 4, 0.05)
    assert 0.95 <= choice.threshold < 0.951
    assert choice.risk == 0


def test_remote_stand_ins_do_not_make_nearer_unknowns_look_familiar():
    log_likelihood = torch.cat([torch.linspace(85, 95, 200), torch.linspace(-9000, -500, 200)])
    line = fit_pr(log_likelihood, torch.arange(400) < 200, torch.ones(400))
    pr = torch.sigmoid(line.slope * torch.tensor([90.0, 40.0]) + line.intercept)
    assert pr.tolist() == pytest.approx([1, 0], abs=0.02)
