"""How far the metrics would move with other photos, or with other classes.

Every score is measured on the same resamples, so the differences between scores are paired.
"""

from collections.abc import Mapping

import numpy as np

from gpify_ros.evaluation.metrics import METRICS, Kind, Ranking

RESAMPLES = 1000
_COUNTS_AT_ONCE = 200_000


def resampled_metrics(
    rankings: Mapping[str, Ranking],
    kinds: np.ndarray,
    classes: np.ndarray | None = None,
    seed: int = 0,
    worth: tuple[float, float] = (1.0, 1.0),
) -> dict[str, dict[str, np.ndarray]]:
    """`RESAMPLES` values of each metric for each score, by a Poisson bootstrap of the photos.

    With `classes`, which names each photo's, known and unknown classes are drawn first.
    `worth` is the scenes for each known photo, and for each unknown one.
    """
    random = np.random.default_rng(seed)
    batches = min(RESAMPLES, 1 + RESAMPLES * len(kinds) // _COUNTS_AT_ONCE)
    drawn = {name: {metric: np.empty(RESAMPLES) for metric in METRICS} for name in rankings}
    for batch in np.array_split(np.arange(RESAMPLES), batches):
        expected = np.ones((len(batch), len(kinds)))
        if classes is not None:
            for side in filter(np.any, (kinds != Kind.UNKNOWN, kinds == Kind.UNKNOWN)):
                names, index = np.unique(classes[side], return_inverse=True)
                chances = np.full(len(names), 1 / len(names))
                expected[:, side] = random.multinomial(len(names), chances, len(batch))[:, index]
        counts = random.poisson(expected * np.where(kinds == Kind.UNKNOWN, worth[1], worth[0]))
        for name, ranking in rankings.items():
            for metric, values in ranking.metrics(counts).items():
                drawn[name][metric][batch] = values
    return drawn
