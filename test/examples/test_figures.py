"""The claim behind figures 2 to 4: GPify follows a Gaussian process."""

import mnist
import numpy as np
import pytest
import toy_problems

from gpify_ros.confidence import paper_recipe


@pytest.mark.parametrize(
    ("centres", "draw"),
    [(toy_problems.LINE, toy_problems.figure_2), (toy_problems.PLANE, toy_problems.figure_3)],
)
def test_near_the_data_gpify_follows_the_gp_and_far_away_both_go_to_chance(centres, draw):
    problem, random = toy_problems.solved(centres), np.random.default_rng(1)
    near = random.normal(centres.repeat(100, 0), toy_problems.SPREAD / 2)
    far = random.normal(size=(200, centres.shape[1]))
    far *= random.uniform(10, 30, (200, 1)) / np.linalg.norm(far, axis=1, keepdims=True)
    theirs = problem.gp.predict_proba(near)
    assert (problem.ours.confidences(near).argmax(1) == theirs.argmax(1)).all()
    # The paper finds GPify narrower than the GP, and nearer to it with a wider reference.
    assert np.abs(problem.ours.confidences(near, std=5) - theirs).mean() < 0.1
    for confidences in (problem.ours.confidences(far), problem.gp.predict_proba(far)):
        assert confidences == pytest.approx(1 / len(centres), abs=0.02)
    assert np.median(problem.ours.softmax(far).max(1)) > 0.99
    assert len(draw(problem).axes) >= 4


def test_on_mnist_gpify_follows_the_gp_and_far_away_both_go_to_chance(monkeypatch):
    monkeypatch.setattr(paper_recipe, "EPOCHS", 100)
    digits, labels = mnist.load_digits(None)
    gp, ours = mnist.fit_rivals(digits[300:2400], labels[300:2400], 800)
    near, far = digits[:300], 5 * digits[:300] + 2 * np.random.default_rng(0).random((300, 784))
    answers = ours.confidences(near)
    assert np.mean(answers.argmax(1) == gp.predict(near)) > 0.85
    assert np.median(answers.max(1)) > 0.4
    for confidences in (ours.confidences(far), gp.predict_proba(far)):
        assert np.mean(confidences.max(1)) == pytest.approx(0.1, abs=0.01)
    assert np.median(ours.softmax(far).max(1)) > 0.9
