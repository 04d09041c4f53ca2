"""Fills in the report's template."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from gpify_ros.evaluation import wording
from gpify_ros.evaluation.judging import Judged
from gpify_ros.evaluation.metrics import METRICS, Kind
from gpify_ros.evaluation.report import plots
from gpify_ros.evaluation.summary import Summary, photo_sets
from gpify_ros.images.photos import read_photo

WORST = 24
THUMBNAIL = 200


def render_page(summary: Summary, judged: Judged, labels: Sequence[str]) -> str:
    errors = np.flatnonzero(judged.kinds != Kind.RIGHT)
    pages = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters.update(chart=_chart, thumbnail=_thumbnail, percent=wording.percent)
    return pages.get_template("page.html").render(
        summary=summary,
        judged=judged,
        labels=labels,
        sets=photo_sets(judged),
        worst=errors[np.argsort(-judged.confidence[errors], kind="stable")[:WORST]],
        metrics=METRICS,
        plots=plots,
        wording=wording,
    )


def _chart(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=160)
    return _data_address("png", picture)


def _thumbnail(path: Path) -> str:
    picture, photo = io.BytesIO(), Image.fromarray(read_photo(path))
    photo.thumbnail((THUMBNAIL, THUMBNAIL))
    photo.save(picture, "jpeg", quality=85)
    return _data_address("jpeg", picture)


def _data_address(kind: str, picture: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"
