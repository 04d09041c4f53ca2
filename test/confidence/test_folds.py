import torch

from gpify_ros.confidence.cross_validation import fold_numbers
from gpify_ros.confidence.examples import Examples

BURSTS = torch.arange(240) // 10
LABELS = BURSTS % 4


def fold_of_each_photo(features, groups=None):
    return fold_numbers(Examples(features[:, None], LABELS, 4, None, groups), 0)


def noise(rows, seed):
    return torch.randn(rows, 64, generator=torch.Generator().manual_seed(seed))


def test_a_burst_of_look_alikes_is_held_out_together():
    folds = fold_of_each_photo(noise(24, 0)[BURSTS] + 0.1 * noise(240, 1))
    assert all(len(folds[burst == BURSTS].unique()) == 1 for burst in range(24))


def test_the_users_groups_are_held_out_together():
    folds = fold_of_each_photo(noise(240, 1), BURSTS)
    assert all(len(folds[burst == BURSTS].unique()) == 1 for burst in range(24))


def test_a_class_with_one_recording_is_still_split():
    folds = fold_of_each_photo(noise(240, 1), LABELS)
    assert all(len(folds[label == LABELS].unique()) > 1 for label in range(4))


def test_two_recordings_of_every_class_make_two_folds():
    recordings = torch.arange(240) // 120
    folds = fold_of_each_photo(noise(240, 1), recordings)
    assert [len(folds[recordings == each].unique()) for each in (0, 1)] == [1, 1]
    assert folds[0] != folds[-1]
