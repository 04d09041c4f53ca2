"""Draws the paper's figures 2 and 3: GPify beside a Gaussian process in one and two dimensions.

python examples/figures/toy_problems.py [FOLDER]
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from rivals import Gpified, gaussian_process, trained
from torch import nn

from gpify_ros.confidence.cross_validation import seeded
from gpify_ros.reports import BLUE, GREEN, ORANGE, RED

LINE = np.array([[-2.0], [2.0]])
PLANE = np.array([[-2.0, -1.2], [2.0, -1.2], [0.0, 2.2]])
SPREAD, POINTS = 0.55, 256
COLOURS = np.array([BLUE, RED, GREEN])


class Problem(NamedTuple):
    x: np.ndarray
    labels: np.ndarray
    gp: Any
    ours: Gpified


def solved(centres: np.ndarray) -> Problem:
    """A cloud of points around each centre. The flow works on the points themselves."""
    labels = np.arange(POINTS) % len(centres)
    x = np.random.default_rng(0).normal(centres[labels], SPREAD)
    with seeded(0):
        layer = nn.Linear(centres.shape[1], len(centres))
        network = trained(nn.Sequential(nn.Identity(), layer), x, labels, 1000)
    return Problem(x, labels, gaussian_process(x, labels, 1), Gpified.fit(network, x, labels))


def figure_2(problem: Problem) -> Figure:
    x = np.linspace(-8, 8, 600)[:, None]
    sigmoid, pr = problem.ours.softmax(x)[:, 1], problem.ours.pr(x)
    stages = (
        {"sigmoid": sigmoid, "Pr": pr},
        {"sigmoid * Pr": sigmoid * pr},
        {"(sigmoid - 1/2) * Pr": (sigmoid - 0.5) * pr},
        {"GPify": problem.ours.confidences(x)[:, 1]},
    )
    figure = Figure((13, 3.4), layout="constrained")
    for axes, letter, curves in zip(
        figure.subplots(1, 4, sharey=True), "abcd", stages, strict=True
    ):
        axes.plot(x, problem.gp.predict_proba(x)[:, 1], "k--", label="Gaussian process")
        for colour, (name, values) in zip((ORANGE, GREEN), curves.items(), strict=False):
            axes.plot(x, values, color=colour, label=name)
        axes.scatter(problem.x, problem.labels, 20, COLOURS[problem.labels], marker="|", lw=0.5)
        axes.set(title=f"{letter})", ylim=(-0.6, 1.1))
        axes.legend(loc="lower right", fontsize=8)
    figure.supylabel("Confidence in class 1")
    return figure


def figure_3(problem: Problem) -> Figure:
    across, up = np.meshgrid(*[np.linspace(-7, 7, 140)] * 2)
    x = np.c_[across.ravel(), up.ravel()]
    panels = {
        "Softmax": problem.ours.softmax(x),
        "Gaussian process": problem.gp.predict_proba(x),
        "GPify": problem.ours.confidences(x),
        "GPify, std = 5": problem.ours.confidences(x, 5),
    }
    figure = Figure((13, 3.3), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        shown = values[:, 0].reshape(up.shape)
        shading = axes.contourf(across, up, shown, np.linspace(0, 1, 11), cmap="Blues")
        axes.scatter(*problem.x.T, 9, COLOURS[problem.labels], edgecolors="white", linewidths=0.3)
        axes.set(title=title, aspect="equal", xticks=[], yticks=[])
    figure.colorbar(
        shading, label="Confidence in the blue class", ticks=[0, 1 / 3, 1], format="%.2f"
    )
    return figure


def main(folder: str = ".") -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, draw, centres in (("figure-2", figure_2, LINE), ("figure-3", figure_3, PLANE)):
        draw(solved(centres)).savefig(path := Path(folder, f"{name}.png"), dpi=100)
        print(f"Wrote {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
