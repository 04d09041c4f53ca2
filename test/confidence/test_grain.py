import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from gpify_ros import Model
from gpify_ros.confidence.grain import TAIL_START
from gpify_ros.evaluation.attack import Attacker
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.model.bim import Budget, bim
from gpify_ros.training.tampering import through_a_camera


@pytest.fixture(scope="module")
def trash(shared, trash_folder):
    model, paths = Model.load(trash_folder), find_photos(shared / "data/trash/test")[::16]
    labels = torch.tensor([model.classes.index(path.parent.name) for path in paths])
    return model, np.stack([read_photo(path) for path in paths]), labels


@pytest.mark.slow
def test_pr_finds_attacks_that_softmax_is_sure_of(trash):
    model, photos, labels = trash
    attacker = Attacker(model.backbone, model.scorer, torch.device("cpu"))
    snapshots = bim(
        attacker.fool_softmax, torch.tensor(photos[::10]), labels[::10], Budget(1, 16, 6)
    )
    attacked = [image for name, _, some in snapshots if "90%" in name for image in some.numpy()]
    pr = [model(rgb).in_distribution_probability for rgb in [*photos, *attacked]]
    assert len(attacked) >= 2
    assert roc_auc_score([1] * len(photos) + [0] * len(attacked), pr) >= 0.8


@pytest.mark.slow
def test_a_cameras_own_noise_is_not_taken_for_an_attack(trash):
    model, photos, _ = trash
    random = np.random.default_rng(1)
    noisy = [(photos + random.normal(0, std, photos.shape)).round().clip(0, 255) for std in (1, 3)]
    for images in (photos, *noisy, np.stack([through_a_camera(rgb, random) for rgb in photos])):
        assert (model.scorer.grain(torch.tensor(images)) < TAIL_START).float().mean() >= 0.9


@given(st.integers(0, 2**32 - 1), st.integers(0, 100), st.integers(4, 41))
def test_brightness_changes_nothing_and_the_grain_never_raises_the_density(
    ground_model, seed, brighter, size
):
    pixels = torch.randint(150, (2, size, size, 3), generator=torch.Generator().manual_seed(seed))
    grain = ground_model.scorer.grain
    torch.testing.assert_close(grain(pixels + brighter), grain(pixels), atol=0.02, rtol=0.01)
    assert (grain.log_density(grain(pixels)) <= 0).all()
