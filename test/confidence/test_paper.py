import numpy as np
import pytest
import torch
from devices import DEVICES
from scipy.stats import multivariate_normal, percentileofscore
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from gpify_ros.confidence import paper_recipe
from gpify_ros.confidence.evidence import Goal, Reference
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.paper_recipe import PaperRecipe, fit_flow, fit_linear_head
from gpify_ros.confidence.scorer import gpify, share_no_likelier

CPU = torch.device("cpu")
LABELS = torch.arange(400) % 2


def blobs(seed):
    """Two overlapping blobs in the plane."""
    noise = torch.randn(400, 2, generator=torch.Generator().manual_seed(seed))
    return 0.6 * noise + torch.tensor([[-1.0, 0], [1, 0]])[LABELS]


@pytest.fixture(scope="module")
def fitted():
    examples = Examples(blobs(0)[:, None], LABELS, 2, groups=torch.arange(400))
    fitted = PaperRecipe(Reference.STD_1).fit(examples, 0)
    return fitted.scorer, fitted.choose_threshold(examples, Goal())[1]


@pytest.fixture
def scorer(fitted):
    return fitted[0]


def test_the_flow_has_the_papers_shape_and_a_density_that_integrates_to_one(scorer):
    assert [c.scale[0].out_features for c in scorer.flow.couplings] == [512] * 10
    axis = torch.linspace(-6, 6, 121)
    density = scorer.log_likelihood(torch.cartesian_prod(axis, axis)).exp()
    assert density.sum().item() * 0.1**2 == pytest.approx(1, abs=0.02)


def test_the_log_likelihood_is_the_normal_base_plus_the_log_determinant(scorer):
    x = blobs(1)[0]
    jacobian = torch.autograd.functional.jacobian(lambda row: scorer.flow(row)[0], x)
    expected = multivariate_normal(np.zeros(2)).logpdf(scorer.flow(x)[0]) + jacobian.slogdet()[1]
    assert scorer.log_likelihood(x).item() == pytest.approx(float(expected), abs=1e-3)


def test_pr_is_the_empirical_distribution_function(fitted):
    scorer, evidence = fitted
    scores = scorer(blobs(1))
    reference = scorer.reference_sets()[Reference.STD_1]
    expected = percentileofscore(reference, scores.log_likelihood, kind="weak") / 100
    np.testing.assert_allclose(scores.in_distribution_probability, expected, atol=1e-6)
    assert expected.mean() == pytest.approx(0.5, abs=0.15)
    assert evidence.known_at_floor < 0.25


def test_two_classes_give_the_sigmoid_form_and_a_half_far_from_the_data(scorer):
    x = torch.cat([blobs(1), torch.tensor([[30.0, 0]])])
    scores, sigmoid = scorer(x), scorer.head(x).diff()[:, 0].sigmoid()
    expected = (sigmoid - 0.5) * scores.in_distribution_probability + 0.5
    torch.testing.assert_close(scores.class_confidences[:, 1], expected)
    assert (sigmoid[-1], scores.confidence[-1]) == (1, 0.5)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_head_is_scikit_learns(classes):
    labels = torch.arange(400) % classes
    expected = LogisticRegression().fit(blobs(0), labels).predict_proba(blobs(1))
    found = fit_linear_head(blobs(0), labels, classes + 1)(blobs(1)).softmax(-1)
    np.testing.assert_allclose(found[:, :classes], expected, atol=1e-4)


@DEVICES
def test_the_optimised_std_tells_right_from_wrong_best_and_is_one_with_no_errors(
    monkeypatch, device
):
    monkeypatch.setattr(paper_recipe, "EPOCHS", 10)
    x = blobs(0)
    logits = fit_linear_head(x, LABELS, 2)(x)
    right = logits.argmax(-1) == LABELS
    scorer = fit_flow(x, logits, right, 0, torch.device(device))
    own = scorer.log_likelihood(x)
    torch.testing.assert_close(scorer.reference_sets()[Reference.TRAIN], own, atol=1e-3, rtol=1e-3)
    prs = [share_no_likelier(scorer.reference_sets()[name], own) for name in Reference]
    train, std1, best = (roc_auc_score(right, gpify(logits.softmax(-1), p).amax(-1)) for p in prs)
    assert best > max(train, std1)
    assert fit_flow(x, logits, torch.ones_like(right), 0, CPU).sample_std == 1
