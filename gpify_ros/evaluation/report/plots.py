"""The report's charts. They hold no user's text, which Matplotlib would read as mathematics."""

import numpy as np
from matplotlib.figure import Figure

from gpify_ros.evaluation.judging import Judged
from gpify_ros.evaluation.metrics import Kind, Ranking, reliability
from gpify_ros.reports.pages import BLUE, GREEN, ORANGE, PINK, RED

RIVALS = {"MSP": ORANGE, "Energy": GREEN, "Mahalanobis++": PINK}
_POINTS = 1000


def risk_coverage(judged: Judged, chosen: np.ndarray) -> Figure:
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    kinds = judged.kinds[chosen]
    for name, colour in (RIVALS | {judged.own_score: BLUE}).items():
        risk, coverage = Ranking(judged.scores[name][chosen], kinds).risk_coverage()
        shown = np.unique(np.linspace(0, len(risk) - 1, _POINTS).astype(int))
        width = 2.2 if name == judged.own_score else 1.1
        axes.plot(100 * coverage[shown], 100 * risk[shown], color=colour, lw=width, label=name)
    coverage = np.linspace(0.001, 1, 200)
    perfect = np.maximum(0, 1 - np.mean(kinds == Kind.RIGHT) / coverage)
    axes.plot(100 * coverage, 100 * perfect, ":", color="grey", label="A perfect ranking")
    if (accepted := judged.accepted[chosen]).any():
        point = 100 * accepted.mean(), 100 * np.mean(kinds[accepted] != Kind.RIGHT)
        axes.plot(*point, "o", color="black", label="The model's threshold")
    axes.set(xlabel="Coverage: photos accepted, %", ylabel="Risk: wrong or unknown, %")
    axes.set(xlim=(0, 100), ylim=(-0.5, min(100, 125 * perfect[-1] + 5)))
    axes.legend(frameon=False, loc="upper left")
    return figure


def histograms(judged: Judged, chosen: np.ndarray, threshold: float) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    panels = {
        "Softmax": judged.softmax_probability,
        "Pr": judged.in_distribution_probability,
        "Confidence": judged.confidence,
    }
    for axes, (name, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for kind, colour in zip(Kind, (BLUE, ORANGE, RED), strict=True):
            if len(shown := values[chosen & (judged.kinds == kind)].clip(0, 1)):
                shares = 100 * np.histogram(shown, 25, (0, 1))[0] / len(shown)
                edges = np.linspace(0, 1, 26)
                axes.stairs(shares, edges, color=colour, lw=1.6, label=kind.name.capitalize())
        axes.set(xlabel=name, xlim=(0, 1))
    if threshold <= 1:
        axes.axvline(threshold, color="black", linestyle="--", label="Threshold")
    figure.axes[0].set(ylabel="Share of its kind, %")
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, loc="outside right center")
    return figure


def reliability_diagram(judged: Judged) -> Figure:
    figure = Figure((5, 4), layout="constrained")
    axes = figure.subplots()
    known = judged.trial.known
    right = judged.kinds[known] == Kind.RIGHT
    axes.plot((0, 1), (0, 1), ":", color="grey")
    for name, values, colour in (
        ("Softmax", judged.softmax_probability, ORANGE),
        ("Confidence", judged.confidence, BLUE),
    ):
        claimed, actual, counts = reliability(values[known], right)
        axes.plot(claimed, actual, color=colour, label=name)
        axes.scatter(claimed, actual, 8 + 300 * counts / counts.sum(), colour)
    axes.set(xlabel="Claimed", ylabel="Share right", xlim=(0, 1.03), ylim=(-0.03, 1.05))
    axes.legend(frameon=False, loc="lower right")
    return figure
