"""Sets photos aside for the flow and the threshold, so that the backbone never sees them."""

import numpy as np

from gpify_ros.confidence.evidence import MIN_PER_CLASS

SHARE = 0.4
MAX_PER_CLASS = 200
NEEDED_PER_CLASS = 2 * MIN_PER_CLASS


def held_photos(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Whole groups, so that near-duplicates stay on one side. Every class keeps photos on both."""
    random, counts = np.random.default_rng(seed), np.bincount(labels)
    wanted = np.clip(SHARE * counts, MIN_PER_CLASS, MAX_PER_CLASS)
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    held, taken = np.zeros(len(labels), bool), np.zeros_like(counts)
    for number in random.permutation(len(members)):
        adds = np.bincount(labels[members[number]], minlength=len(counts))
        nearer = np.abs(taken + adds - wanted).sum() < np.abs(taken - wanted).sum()
        lacking = (taken < MIN_PER_CLASS)[adds > 0].any()
        if (nearer or lacking) and (taken + adds < counts)[adds > 0].all():
            held[members[number]], taken = True, taken + adds
    # Only a class that is nearly all one group has to be cut.
    for label in np.flatnonzero(taken < MIN_PER_CLASS):
        rest = random.permutation(np.flatnonzero((labels == label) & ~held))
        held[rest[: MIN_PER_CLASS - taken[label]]] = True
    return held
