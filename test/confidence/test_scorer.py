from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from gpify_ros import GPify, InputError
from gpify_ros.confidence.evidence import Goal
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.grain import Grain
from gpify_ros.confidence.recipe import DefaultRecipe
from gpify_ros.confidence.scorer import gpify
from gpify_ros.decision import DecisionRule

LOGITS = st.lists(st.floats(-50, 50), min_size=2, max_size=40).map(
    lambda values: torch.tensor(values, dtype=torch.float64)
)


@given(LOGITS)
def test_confidence_is_chance_when_nothing_is_familiar(logits):
    confidences = gpify(logits.softmax(0), torch.tensor(0.0))
    assert confidences.tolist() == pytest.approx([1 / len(logits)] * len(logits))


@given(LOGITS)
def test_confidence_is_softmax_when_all_is_familiar(logits):
    torch.testing.assert_close(gpify(logits.softmax(0), torch.tensor(1.0)), logits.softmax(0))


@given(LOGITS, st.floats(0, 1))
def test_class_confidences_are_a_distribution_no_surer_than_softmax(logits, pr):
    confidences = gpify(logits.softmax(0), torch.tensor(pr))
    assert confidences.sum().item() == pytest.approx(1)
    assert confidences.min() >= -1e-12
    assert 1 / len(logits) - 1e-12 <= confidences.max() <= logits.softmax(0).max() + 1e-12


def blobs(labels, seed, classes=6, dim=32):
    """Features of Gaussian classes, and the logits of a linear network that knows `classes`."""
    centres = np.random.default_rng(0).normal(size=(12, dim)) * 1.5
    features = centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), dim))
    return features, features @ centres[:classes].T / 4


LABELS = np.arange(600) % 6


@pytest.fixture(scope="module")
def scorer():
    return GPify.fit(*blobs(LABELS, 1), LABELS)


def test_label_and_softmax_stay_the_users(scorer):
    features, logits = blobs(np.arange(120) % 12, 2)
    scores = scorer(features, logits)
    np.testing.assert_array_equal(scores.class_id, logits.argmax(1))
    np.testing.assert_allclose(scores.softmax_probability, softmax(logits, 1).max(1), atol=1e-5)
    expected = (scores.softmax_probability - 1 / 6) * scores.in_distribution_probability + 1 / 6
    torch.testing.assert_close(scores.confidence, expected)


def test_pr_follows_from_the_flows_log_likelihood(scorer):
    features, logits = blobs(np.arange(120) % 12, 2)
    scores = scorer(features, logits)
    whitened = scorer.whitening(torch.tensor(features).float())
    u, log_determinant = scorer.density.flow(whitened)
    assert not torch.equal(u, whitened)
    torch.testing.assert_close(scores.log_likelihood, scorer.density.base(u) + log_determinant)
    line = scorer.pr_slope.item() * scores.log_likelihood.numpy() + scorer.pr_intercept.item()
    np.testing.assert_allclose(scores.in_distribution_probability, expit(line), atol=1e-5)


def test_known_classes_are_accepted_and_unknown_ones_are_not(scorer):
    assert scorer(*blobs(LABELS, 3)).accepted.float().mean() > 0.9
    assert scorer(*blobs(LABELS + 6, 3)).accepted.float().mean() < 0.05


@pytest.mark.parametrize("factor", [0, 1e-3, 30, 1e6])
def test_features_of_an_unfamiliar_length_are_declined_however_sure_softmax_is(scorer, factor):
    features, logits = blobs(LABELS, 3)
    scores = scorer(features * factor, logits * 100)
    assert not scores.accepted.any()
    assert scores.in_distribution_probability.max() < 0.5


def test_nan_is_never_accepted(scorer):
    features, logits = blobs(LABELS, 3)
    assert not scorer(features * np.nan, logits).accepted.any()
    assert not scorer(features, logits * np.nan).accepted.any()


def test_one_row_scores_as_it_does_in_a_batch(scorer):
    features, logits = blobs(LABELS[:4], 3)
    for alone, batched in zip(
        scorer(features[2], logits[2]), scorer(features, logits), strict=True
    ):
        torch.testing.assert_close(alone, batched[2], atol=1e-4, rtol=1e-4)


def test_rows_are_never_broadcast(scorer):
    features, logits = blobs(LABELS[:4], 3)
    with pytest.raises(InputError, match="differ in number"):
        scorer(features[:1], logits[::-1])


def test_a_class_with_no_photos_is_never_accepted():
    scorer = GPify.fit(*blobs(LABELS, 1, classes=8), LABELS)
    features, logits = blobs(LABELS, 3, classes=8)
    assert scorer(features, logits).accepted.any()
    logits[:, 7] = 1000
    assert not scorer(features, logits).accepted.any()


def test_two_classes_work():
    labels = np.arange(300) % 2
    scorer = GPify.fit(*blobs(labels, 1, classes=2), labels)
    assert scorer(*blobs(labels, 2, classes=2)).accepted.float().mean() > 0.7
    assert scorer(*blobs(np.arange(300) % 10 + 2, 2, classes=2)).accepted.float().mean() < 0.05


def test_real_unknowns_teach_the_flow():
    def lookalikes(seed):
        features = blobs(LABELS * 0, seed)[0]
        features[:, ::2] += 0.8
        return torch.tensor(features).float()

    known, fresh = (torch.tensor(blobs(LABELS, seed)[0]).float() for seed in (1, 2))
    separation = []
    for unknown in (None, lookalikes(3)[:, None]):
        examples = Examples(known[:, None], torch.tensor(LABELS), 6, unknown_features=unknown)
        scorer = GPify.from_examples(examples, Goal(), 0)
        likelihoods = scorer(torch.cat([fresh, lookalikes(4)])).log_likelihood
        separation.append(roc_auc_score(np.arange(1200) < 600, likelihoods))
    assert scorer.evidence.unknown_photos == 600
    assert separation[1] > separation[0]


def test_very_unequal_classes_work():
    labels = np.repeat(np.arange(6), [1500, 200, 40, 10, 6, 5])
    scores = GPify.fit(*blobs(labels, 1), labels)(*blobs(np.arange(120) % 12, 2))
    assert set(np.arange(120)[scores.accepted] % 12) >= {0, 1, 2}
    assert scores.accepted[np.arange(120) % 12 > 5].float().mean() < 0.05


def test_a_thousand_classes_work():
    centres = torch.randn(1200, 64, generator=torch.Generator().manual_seed(0))

    def photos(labels, seed):
        noise = torch.randn(len(labels), 64, generator=torch.Generator().manual_seed(seed))
        return centres[labels] + 0.5 * noise

    labels = torch.arange(6000) % 1000
    fitted = DefaultRecipe().fit(examples := Examples(photos(labels, 1)[:, None], labels, 1000), 0)
    scores = fitted.scorer(photos(torch.arange(1200), 2))
    accepted = scores.confidence >= fitted.choose_threshold(examples, Goal())[0]
    assert (accepted & (scores.class_id == torch.arange(1200)))[:1000].float().mean() > 0.9
    assert accepted[1000:].float().mean() < 0.05
    assert fitted.bank.labels.bincount().min() == 5


def test_too_few_photos_for_the_risk_accept_nothing():
    scorer = GPify.fit(*blobs(LABELS[:30], 1), LABELS[:30], max_risk=0.01)
    assert scorer.threshold == 2.0
    supported = scorer.evidence.lowest_supported_risk
    assert GPify.fit(*blobs(LABELS[:30], 1), LABELS[:30], max_risk=supported).threshold < 1


def test_the_same_seed_fits_the_same_scorer_in_any_grad_mode_and_leaves_torchs_seed_alone(scorer):
    before = torch.get_rng_state()
    with torch.inference_mode():
        again = GPify.fit(*map(torch.tensor, (*blobs(LABELS, 1), LABELS)))
    torch.testing.assert_close(again.state_dict(), scorer.state_dict(), atol=0, rtol=0)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, z, y: (f[1:], z, y), "do not match"),
        (lambda f, z, y: (f[:, 0], z, y), "one row for each photo"),
        (lambda f, z, y: (f * np.nan, z, y), "NaN"),
        (lambda f, z, y: (f, z * np.inf, y), "infinity"),
        (lambda f, z, y: (f, expit(z), y), "sigmoid"),
        (lambda f, z, y: (f, 100 * softmax(z, 1), y), "percent"),
        (lambda f, z, y: (f, z, y + 1), "from 0 to 5"),
        (lambda f, z, y: (f, z, y * 0), "fewer than 2 classes"),
        (lambda f, z, y: (f[:29], z[:29], y[:29]), "class 5 has only 4"),
        (lambda f, z, y: (f, z, y, y[1:]), "groups"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        GPify.fit(*change(*blobs(LABELS, 1), LABELS))


@contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        partial(torch.autocast, "cpu"),
        partial(torch.device, "meta"),
        partial(setting, torch.set_default_device, "meta", None),
        partial(setting, torch.set_default_dtype, torch.float64, torch.float32),
        partial(setting, torch.set_default_dtype, torch.float16, torch.float32),
        partial(setting, torch.set_default_dtype, torch.bfloat16, torch.float32),
        partial(setting, torch.use_deterministic_algorithms, True, False),
    ],
)
def test_torchs_mode_changes_no_score_and_is_left_as_it_was(scorer, mode):
    def state():
        product = torch.ones(1, 1) @ torch.ones(1, 1)
        return product.dtype, product.device, torch.is_grad_enabled()

    fresh = blobs(np.arange(120) % 12, 2)
    with mode():
        before = state()
        again = GPify.fit(*blobs(LABELS, 1), LABELS)
        scores = again(*fresh)
        assert state() == before
    assert again.threshold == scorer.threshold
    torch.testing.assert_close(scores, scorer(*fresh), atol=0, rtol=0)


@pytest.mark.parametrize("given", [torch.softmax, torch.log_softmax])
def test_probabilities_or_their_logarithms_score_as_the_logits_do(scorer, given):
    features, logits = blobs(LABELS, 1)
    fitted = GPify.fit(features, given(torch.tensor(logits), -1), LABELS)
    assert fitted.threshold == pytest.approx(scorer.threshold, abs=1e-4)
    features, logits = blobs(np.arange(120) % 12, 2)
    outputs, expected = given(torch.tensor(logits), -1), scorer(features, logits).confidence
    torch.testing.assert_close(fitted(features, outputs).confidence, expected)
    torch.testing.assert_close(fitted(features[7], outputs[7]).confidence, expected[7])
    torch.testing.assert_close(scorer(features, outputs).confidence, expected)
    assert not fitted(features, outputs * np.nan).accepted.any()


@pytest.mark.parametrize("given", [torch.clone, torch.log])
def test_probabilities_rounded_to_zero_do_not_make_unknowns_look_easy(given):
    features, logits = blobs(LABELS, 1)
    exact = GPify.fit(features, logits * 1000, LABELS)
    rounded = GPify.fit(features, given(torch.tensor(softmax(logits, 1)).round()), LABELS)
    assert rounded.threshold == pytest.approx(exact.threshold, abs=1e-3)


def test_a_scorer_that_takes_probabilities_refuses_logits():
    scorer = GPify(32, 6)
    scorer.takes_probabilities = True
    with pytest.raises(InputError, match="fitted on probabilities"):
        scorer(*blobs(LABELS, 1))


def test_one_row_of_logits_that_sums_to_one_is_not_made_surer(caplog):
    scores = GPify(4, 2)(np.ones(4), [0.0, 1.0])
    assert scores.softmax_probability.item() == pytest.approx(expit(1))
    assert "takes_probabilities" in caplog.text


def test_the_estimate_counts_what_the_rule_declines_for_its_pixels():
    examples = Examples.checked(*blobs(LABELS, 1), LABELS, None)
    grain = Grain()
    grain.tail_slope.fill_(1000)
    fitted = DefaultRecipe().fit(examples, 0, fit_grain=lambda scorer: grain)
    rule = DecisionRule.for_classes([True] * 6, least_contrasts=[4.0] * 6)
    blank, tampered = np.arange(600) % 5 == 0, torch.arange(600) % 5 == 1
    pixels = np.where(blank, 1, 50), torch.where(tampered, 50.0, -50.0)
    without, with_pixels = (
        fitted.choose_threshold(examples, Goal(), rule, *given)[1] for given in ((), pixels)
    )
    assert without.known_accepted > 0.95
    assert with_pixels.known_accepted == pytest.approx(0.6, abs=0.02)
