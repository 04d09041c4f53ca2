import numpy as np
import pytest
import torch
from pytorch_ood import detector
from sklearn.covariance import LedoitWolf
from torch.nn.functional import normalize

from gpify_ros.confidence.examples import FeatureBank, origin
from gpify_ros.evaluation.baselines import Baselines

DIM, CLASSES = 16, 5
LABELS = torch.arange(4000) % CLASSES
RANDOM = torch.Generator().manual_seed(0)
CENTRES, MIXING = torch.randn(8, DIM, generator=RANDOM), torch.randn(DIM, DIM, generator=RANDOM)
TRAIN = CENTRES[LABELS] + torch.randn(4000, DIM, generator=RANDOM) @ (
    0.5 * torch.eye(DIM) + 0.05 * MIXING
)
NEW = CENTRES[torch.arange(200) % 8] + 0.6 * torch.randn(200, DIM, generator=RANDOM)
HEAD = torch.nn.Linear(DIM, CLASSES).requires_grad_(False)
HEAD.weight.copy_(CENTRES[:CLASSES] / 4)
HEAD.bias.copy_(CENTRES[5, :CLASSES])


@pytest.fixture(scope="module")
def baselines():
    return Baselines(FeatureBank(TRAIN, HEAD(TRAIN), LABELS, origin(HEAD)))


@pytest.fixture(scope="module")
def ours(baselines):
    return baselines(NEW, HEAD(NEW))


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("MSP", detector.MaxSoftmax),
        ("Entropy", detector.Entropy),
        ("Max logit", detector.MaxLogit),
        ("Energy", detector.EnergyBased),
    ],
)
def test_logit_scores_are_minus_pytorch_oods(ours, name, oracle):
    assert_same(ours[name], -oracle(HEAD)(NEW))


def test_vim_and_the_residual_are_pytorch_oods(ours):
    vim = detector.ViM(None, DIM // 4, HEAD.weight, HEAD.bias).fit_features(TRAIN, LABELS)
    assert_same(ours["ViM"], -vim.predict_features(NEW))
    assert_same(ours["Residual"], -((NEW - vim.u) @ vim.principal_subspace).norm(dim=-1))


def test_knn_is_pytorch_oods(ours):
    knn = detector.KNN(None, k=10).fit_features(TRAIN, LABELS)
    assert_same(ours["KNN"], -knn.predict_features(NEW).square())


def test_gradnorm_is_the_norm_of_the_real_gradient(ours):
    head = torch.nn.Linear(DIM, CLASSES)
    head.load_state_dict(HEAD.state_dict())
    assert_same(ours["GradNorm"], -detector.GradNorm(head, lambda name: name == "weight")(NEW))


def test_mahalanobis_is_pytorch_oods_on_unit_vectors_with_ledoit_wolf(ours):
    units, new = normalize(TRAIN), normalize(NEW)
    plain = detector.Mahalanobis(None).fit_features(units, LABELS).predict_features(new)
    assert np.corrcoef(ours["Mahalanobis++"], -plain)[0, 1] > 0.999
    means = torch.stack([units[c == LABELS].mean(0) for c in range(CLASSES)])
    shrunk = LedoitWolf(assume_centered=True).fit(units - means[LABELS])
    assert_same(ours["Mahalanobis++"], -np.min([shrunk.mahalanobis(new - m) for m in means], 0))


@pytest.mark.parametrize(("first", "row", "bound"), [("MSP", "MSP", 1), ("-H", "Entropy", 0)])
@pytest.mark.parametrize("second", ["L1", "Residual"])
def test_sirc_is_the_papers_formula(baselines, ours, first, row, bound, second):
    on_known = baselines(TRAIN, HEAD(TRAIN))[second].numpy()
    a, b = on_known.mean() - 3 * on_known.std(), 1 / on_known.std()
    expected = -(bound - ours[row]) * (1 + torch.exp(-b * (ours[second] - a)))
    assert_same(-torch.exp(-ours[f"SIRC({first}, {second})"]), expected)


def test_sirc_still_ranks_where_softmax_rounds_to_one(baselines):
    logits = torch.tensor([[60.0, 0, 0, 0, 0], [70.0, 0, 0, 0, 0]])
    scores = baselines(NEW[[0, 0]], logits)
    assert scores["MSP"].tolist() == [1, 1]
    assert scores["SIRC(MSP, KNN)"].diff().item() == pytest.approx(10)


def test_a_bank_with_fewer_photos_than_neighbours_or_dimensions_gives_finite_scores():
    few = FeatureBank(TRAIN[:3], HEAD(TRAIN[:3]), LABELS[:3], torch.zeros(DIM))
    assert all(values.isfinite().all() for values in Baselines(few)(NEW, HEAD(NEW)).values())


def test_a_full_bank_keeps_every_photo_of_a_rare_class():
    labels = torch.cat([torch.zeros(9000), torch.ones(7)]).long()
    bank = FeatureBank.sampled(torch.arange(9007.0)[:, None], torch.zeros(9007, 2), labels, 0)
    assert bank.labels.bincount().tolist() == [3993, 7]
    assert torch.equal(labels[bank.features[:, 0].long()], bank.labels)
