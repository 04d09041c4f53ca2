from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve
from torch_uncertainty.metrics import AURC, FPR95
from torchmetrics.functional.classification import binary_calibration_error

from gpify_ros.evaluation.metrics import (
    BINS,
    Kind,
    Ranking,
    calibration_error,
    operating_point,
    resampled_metrics,
)
from gpify_ros.reports import Estimate

SEEDS = st.integers(0, 10**6)


def photos(seed, count=200, decimals=12):
    """Scores that fall from right to wrong to unknown. Few decimals make ties."""
    random = np.random.default_rng(seed)
    kinds = np.r_[0, 1, 2, random.choice(3, count - 3, p=[0.6, 0.1, 0.3])]
    return np.round(random.normal(-0.7 * kinds), decimals), kinds


@given(SEEDS, st.sampled_from([0, 1, 12]))
def test_aurocs_and_fpr_are_scikit_learns_with_and_without_ties(seed, decimals):
    scores, kinds = photos(seed, decimals=decimals)
    found = Ranking(scores, kinds).metrics()
    for name, positive, negative in (
        ("auroc_right_wrong", [0], [1]),
        ("auroc_right_unknown", [0], [2]),
        ("auroc_known_unknown", [0, 1], [2]),
    ):
        chosen = np.isin(kinds, positive + negative)
        expected = roc_auc_score(np.isin(kinds[chosen], positive), scores[chosen])
        assert found[name] == pytest.approx(expected)
    fpr, tpr, _ = roc_curve(kinds != Kind.UNKNOWN, scores, drop_intermediate=False)
    assert found["fpr95"] == pytest.approx(fpr[np.argmax(tpr >= 0.95)])


@pytest.mark.filterwarnings("ignore:Metric")
@pytest.mark.parametrize("seed", range(3))
def test_aurc_and_fpr_are_torch_uncertaintys(seed):
    scores, kinds = photos(seed, 5000)
    found = Ranking(scores, kinds).metrics()
    sure = 0.5 + torch.tensor(scores).sigmoid() / 2
    aurc = AURC()(torch.stack([sure, 1 - sure], 1), torch.tensor(kinds != Kind.RIGHT).long())
    # Theirs is a trapezoid, which differs from the mean by about 1 / photos.
    assert found["aurc"] == pytest.approx(100 * aurc.item(), abs=0.02)
    fpr = FPR95(pos_label=1)(torch.tensor(scores), torch.tensor(kinds != Kind.UNKNOWN).long())
    assert found["fpr95"] == pytest.approx(fpr.item())


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(Kind)), min_size=1, max_size=5))
def test_aurc_with_ties_is_the_mean_over_every_way_to_break_them(rows):
    def area(order):
        errors = [kind != Kind.RIGHT for _, kind in order]
        return 100 * np.mean(np.cumsum(errors) / np.arange(1, len(rows) + 1))

    expected = np.mean([area(sorted(p, key=lambda row: -row[0])) for p in permutations(rows)])
    found = Ranking(*np.array(rows).T).metrics()
    assert found["aurc"] == pytest.approx(expected)
    perfect = area(sorted(rows, key=lambda row: row[1]))
    assert found["excess_aurc"] == pytest.approx(expected - perfect, abs=1e-9)


def test_a_constant_score_is_all_tied_and_no_better_than_chance():
    ranking = Ranking(np.full(200, 0.25), photos(0)[1])
    found = ranking.metrics()
    assert (ranking.tied_share, found["auroc_known_unknown"], found["fpr95"]) == (1, 0.5, 1)
    assert Ranking(np.array([3, 1, 1, 2]), np.zeros(4)).tied_share == 0.5


@given(SEEDS)
def test_a_resample_scores_as_the_repeated_photos_would(seed):
    scores, kinds = photos(seed, decimals=1)
    counts = np.random.default_rng(seed).poisson(1, (2, 200))
    repeated = Ranking(np.repeat(scores, counts[1]), np.repeat(kinds, counts[1])).metrics()
    for name, values in Ranking(scores, kinds).metrics(counts).items():
        assert values[1] == pytest.approx(repeated[name], nan_ok=True)


def test_an_interval_is_as_wide_as_the_spread_over_fresh_photos():
    fresh = [Ranking(*photos(seed, 600)).metrics()["excess_aurc"] for seed in range(300)]
    scores, kinds = photos(0, 600)
    draws = resampled_metrics({"score": Ranking(scores, kinds)}, kinds)["score"]["excess_aurc"]
    interval = Estimate.around(fresh[0], draws)
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * np.std(fresh), rel=0.25)


def test_a_lead_that_rests_on_one_class_is_not_claimed():
    scores, kinds = photos(0, 3000)
    classes = np.arange(3000) % 3
    better = scores - 2 * ((kinds == Kind.UNKNOWN) & (classes == 0))
    rankings = {"worse": Ranking(scores, kinds), "better": Ranking(better, kinds)}
    for resampled, claimed in ((None, True), (classes, False)):
        drawn = resampled_metrics(rankings, kinds, resampled)
        lead = drawn["worse"]["excess_aurc"] - drawn["better"]["excess_aurc"]
        assert (np.quantile(lead, 0.025) > 0) == claimed


@given(SEEDS)
def test_ece_is_torchmetrics(seed):
    confidence, chance = np.random.default_rng(seed).random((2, 300))
    right = chance < confidence**2
    expected = binary_calibration_error(torch.tensor(confidence), torch.tensor(right), BINS)
    assert calibration_error(confidence, right) == pytest.approx(expected.item())


def test_risk_is_weighed_to_the_share_of_unknowns_and_is_never_certainly_zero():
    kinds = np.repeat([0, 0, 1, 2, 2], [50, 40, 10, 100, 300])
    accepted = np.repeat([True, False, True, True, False], [50, 40, 10, 100, 300])
    point = operating_point(accepted, kinds, 0.2)
    assert point.coverage.value == pytest.approx(0.8 * 0.6 + 0.2 * 0.25)
    assert point.risk.value == pytest.approx((0.8 * 0.1 + 0.2 * 0.25) / 0.53)
    flawless = operating_point(kinds == 0, kinds, 0.2).risk
    assert flawless.value == 0 < flawless.high
    assert operating_point(kinds < 0, kinds, 0.2).risk is None
