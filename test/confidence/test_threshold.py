import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from gpify_ros.confidence.evidence import Goal
from gpify_ros.confidence.recipe import fit_pr
from gpify_ros.confidence.threshold import BOUND_LEVEL, estimate_threshold, guarantee_threshold


@given(st.integers(0, 10**6), st.integers(2, 20), st.floats(0.01, 0.4), st.integers(1, 400))
def test_what_is_accepted_keeps_an_exact_binomial_bound(seed, classes, max_risk, count):
    random = np.random.default_rng(seed)
    confidence = np.round(1 - random.random(count) ** 3 * (1 - 1 / classes), 2)
    right = random.random(count) < confidence
    threshold, _ = estimate_threshold(confidence, right, [], classes, Goal(max_risk, 0))
    assert threshold > 1 / classes
    accepted = right[confidence >= threshold]
    if threshold != 2.0:
        test = binomtest(int((~accepted).sum()), len(accepted), alternative="less")
        assert test.proportion_ci(BOUND_LEVEL).high <= max_risk + 1e-9


def test_no_unknown_is_let_in_just_because_the_risk_allows_it():
    known, unknown = np.linspace(0.95, 0.99, 500), np.linspace(0.7, 0.9, 500)
    threshold, evidence = estimate_threshold(known, known > 0, [unknown], 4, Goal())
    assert 0.95 <= threshold < 0.951
    assert evidence.risk == pytest.approx(0)


def test_the_hardest_set_of_unknowns_decides():
    known, hard = np.linspace(0.7, 1, 1000), np.linspace(0.5, 0.9, 100)
    alone = estimate_threshold(known, known > 0, [hard], 4, Goal())
    assert estimate_threshold(known, known > 0, [hard - 0.2] * 9 + [hard], 4, Goal()) == alone
    assert 0.75 < alone[0] < 0.9


@pytest.mark.parametrize(("unknown_photos", "max_risk"), [(0, 0.05), (40, 0.15), (400, 0.05)])
def test_the_guarantee_holds_in_simulation(unknown_photos, max_risk):
    """Confidence is uniform on (0.5, 1) for known frames and on (0.5, 0.85) for unknown ones.

    A known frame is wrong with probability `0.4 * (1 - confidence)`, so the true risk is exact.
    Forty unknowns can support only a higher risk, and a run that accepts nothing tests nothing.
    """
    share, risks = 0.2 * bool(unknown_photos), []
    for seed in range(300):
        random = np.random.default_rng(seed)
        known = random.uniform(0.5, 1, 1500)
        right = random.random(1500) > 0.4 * (1 - known)
        unknown = random.uniform(0.5, 0.85, unknown_photos)
        threshold, _ = guarantee_threshold(known, right, unknown, 4, Goal(max_risk), 0.9, seed)
        if threshold < 1:
            knowns, unknowns = (
                (1 - share) * 2 * (1 - threshold),
                share * max(0, 0.85 - threshold) / 0.35,
            )
            risks.append((knowns * 0.2 * (1 - threshold) + unknowns) / (knowns + unknowns))
    assert np.sum(np.array(risks) > max_risk) <= 0.1 * 300
    assert len(risks) > 100


def test_remote_stand_ins_do_not_make_nearer_unknowns_look_familiar():
    log_likelihood = torch.cat([torch.linspace(85, 95, 200), torch.linspace(-9000, -500, 200)])
    line = fit_pr(log_likelihood, torch.arange(400) < 200, torch.ones(400))
    pr = torch.sigmoid(line.slope * torch.tensor([90.0, 40.0]) + line.intercept)
    assert pr.tolist() == pytest.approx([1, 0], abs=0.02)
