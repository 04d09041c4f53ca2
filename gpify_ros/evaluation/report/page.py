"""Fills in the report's template."""

from collections.abc import Sequence

import numpy as np

from gpify_ros.evaluation import wording
from gpify_ros.evaluation.judging import Judged
from gpify_ros.evaluation.metrics import METRICS, Kind
from gpify_ros.evaluation.report import plots
from gpify_ros.evaluation.summary import Summary, photo_sets
from gpify_ros.images.photos import read_photo
from gpify_ros.reports.pages import render, thumbnail

WORST = 24
THUMBNAIL = 200


def render_page(summary: Summary, judged: Judged, labels: Sequence[str]) -> str:
    errors = np.flatnonzero(judged.kinds != Kind.RIGHT)
    return render(
        __package__,
        summary=summary,
        judged=judged,
        labels=labels,
        sets=photo_sets(judged),
        worst=errors[np.argsort(-judged.confidence[errors], kind="stable")[:WORST]],
        picture=lambda path: thumbnail(read_photo(path, THUMBNAIL), THUMBNAIL),
        metrics=METRICS,
        plots=plots,
        wording=wording,
    )
