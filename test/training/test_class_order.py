import numpy as np
import pytest
import torch

from gpify_ros import InputError
from gpify_ros.training.class_names import check_class_order


def check(answers, outputs, accuracy=1.0, photos=6, seed=0):
    """Folder `n` gets `answers[n]` with that accuracy, and any other output otherwise."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(answers)), photos)
    slips = random.integers(1, outputs, len(labels)) * (random.random(len(labels)) > accuracy)
    logits = random.random((len(labels), outputs))
    logits[np.arange(len(labels)), (np.array(answers)[labels] + slips) % outputs] = 5
    check_class_order(torch.tensor(logits), torch.tensor(labels), [f"c{n}" for n in range(outputs)])


@pytest.mark.parametrize(
    ("answers", "outputs", "accuracy", "photos"),
    [
        ([1, 0], 2, 1.0, 5),
        ([1, 0], 2, 0.7, 40),
        ([0, 2, 1], 3, 1.0, [200, 5, 5]),
        ([1, 2, 0], 3, 0.7, 10),
        ([1, 0, 0], 3, 1.0, 6),
        ([1, 0, *range(2, 50)], 50, 1.0, 5),
        ([1, 0, *range(2, 10)], 10, 0.4, 100),
        ([*range(1, 30), 0], 30, 0.5, 8),
        ([1, 2], 5, 0.7, 20),
        ([0, 2], 3, 1.0, 6),
    ],
)
def test_names_in_the_wrong_order_are_refused(answers, outputs, accuracy, photos):
    with pytest.raises(InputError, match=r"wrong order.* c\d+ for c\d+.*--class-names"):
        check(answers, outputs, accuracy, photos)


@pytest.mark.parametrize(
    ("answers", "outputs", "photos"),
    [([0, 0, 2], 3, 6), ([0, 0, 0], 3, [5, 200, 5]), ([4, 4], 5, 6)],
)
def test_a_classifier_that_merges_classes_is_only_warned_of(answers, outputs, photos, caplog):
    check(answers, outputs, photos=photos)
    assert "mostly takes" in caplog.text


def test_a_class_that_loses_to_a_look_alike_with_no_photos_is_only_warned_of(caplog):
    labels, logits = torch.arange(12) % 2, torch.zeros(12, 1000)
    logits[torch.arange(12), labels], logits[labels == 1, 7] = 4, 5
    check_class_order(logits, labels, [f"c{n}" for n in range(1000)])
    assert "takes c1 for c7" in caplog.text


@pytest.mark.parametrize(("outputs", "accuracy"), [(2, 0.65), (3, 0.5), (10, 0.3), (50, 0.2)])
def test_a_weak_classifier_with_few_photos_is_seldom_refused(outputs, accuracy):
    refused = 0
    for seed in range(100):
        try:
            check(range(outputs), outputs, accuracy, seed=seed)
        except InputError:
            refused += 1
    assert refused <= 2
