"""Self-contained HTML pages, with their pictures inside them."""

import base64
import io
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from gpify_ros.reports.estimate import percent

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, RED, GREEN, PINK = "#0072b2", "#e69f00", "#d55e00", "#009e73", "#cc79a7"


def render(package: str, **values: Any) -> str:
    """Fill in that package's `page.html`. Every value is escaped."""
    loader = ChoiceLoader([PackageLoader(name, ".") for name in (package, __package__)])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters.update(chart=_chart, percent=percent)
    return pages.get_template("page.html").render(values)


def thumbnail(rgb: np.ndarray, side: int) -> str:
    picture, photo = io.BytesIO(), Image.fromarray(rgb)
    photo.thumbnail((side, side))
    photo.save(picture, "jpeg", quality=80, optimize=True)
    return _data_address("jpeg", picture)


def _chart(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=160)
    return _data_address("png", picture)


def _data_address(kind: str, picture: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"
