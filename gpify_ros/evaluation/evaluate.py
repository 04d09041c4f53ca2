"""Evaluates a model on photos, and writes the tables and the report. See docs/evaluate.md."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gpify_ros.data.dataset import with_own_unknowns
from gpify_ros.decision import Status
from gpify_ros.destination import check_outside
from gpify_ros.evaluation.baselines import ScoreTable
from gpify_ros.evaluation.eval_set import Predictions, load_eval_set, predict_eval_set
from gpify_ros.evaluation.metrics import (
    METRICS,
    Kind,
    OperatingPoint,
    Ranking,
    calibration_error,
    operating_point,
    reliability,
    resampled_metrics,
    share_of,
)
from gpify_ros.images.photos import read_photo
from gpify_ros.model.model import Model
from gpify_ros.model.scenes import scene_numbers, stored_bank
from gpify_ros.model.store import read_model
from gpify_ros.parallel import ProgressCallback
from gpify_ros.reports import (
    BLUE,
    GREEN,
    ORANGE,
    PINK,
    RED,
    Estimate,
    ReportFolder,
    percent,
    render,
    thumbnail,
    write_csv,
)
from gpify_ros.runtimes.devices import falls_back_to_cpu

POOLED, NO_UNKNOWNS = "all unknown folders", "known photos only"

WORST = 24
THUMBNAIL = 200

SCORES, PHOTOS = "scores.csv", "photos.csv"

RIVALS = {"MSP": ORANGE, "Energy": GREEN, "Mahalanobis++": PINK}
_POINTS = 1000


@dataclass(frozen=True)
class ScoreRow:
    metrics: dict[str, Estimate | None]
    tied_share: float
    behind_model: Estimate | None
    """Its excess AURC minus that of the model's confidence, by a paired bootstrap over classes."""


@dataclass(frozen=True)
class Comparison:
    """All the known photos, with one set of unknown ones."""

    name: str
    unknown_photos: int
    at_threshold: OperatingPoint
    scores: dict[str, ScoreRow]


@dataclass(frozen=True)
class ClassRow:
    name: str
    known: bool
    photos: int
    right: int
    accepted: int
    wrongly_accepted: int
    taken_for: str | None
    """The commonest wrong label."""


@dataclass(frozen=True)
class Summary:
    format: str
    model_id: str
    backbone: str
    runtime: str
    model_score: str
    threshold: float
    max_risk: float
    known_photos: int
    known_scenes: int
    training_photos_left_out: int
    accuracy: Estimate
    ece: dict[str, float]
    comparisons: list[Comparison]
    classes: list[ClassRow]


def photo_sets(predictions: Predictions) -> dict[str, np.ndarray]:
    """Which photos each comparison holds."""
    known, sets = predictions.eval_set.known, predictions.eval_set.unknown_sets
    pooled = {POOLED: np.ones_like(known)} if len(sets) > 1 else {}
    return {name: known | held for name, held in sets.items()} | pooled or {NO_UNKNOWNS: known}


def summarise(
    predictions: Predictions, scenes: np.ndarray, model: Model, unknown_share: float, format: str
) -> Summary:
    known = predictions.eval_set.known
    right = predictions.kinds[known] == Kind.RIGHT
    claims = {"softmax": predictions.softmax_probability, "confidence": predictions.confidence}
    return Summary(
        format=format,
        model_id=model.model_id,
        backbone=model.manifest.backbone.name,
        runtime=model.runtime.name,
        model_score=predictions.own_score,
        threshold=model.threshold,
        max_risk=model.manifest.evidence.goal.max_risk,
        known_photos=len(right),
        known_scenes=len(np.unique(scenes[known])),
        training_photos_left_out=predictions.eval_set.left_out,
        accuracy=share_of(right, _worth(scenes[known])),
        ece={name: calibration_error(claim[known], right) for name, claim in claims.items()},
        comparisons=[
            _compare(name, predictions, scenes, chosen, unknown_share)
            for name, chosen in photo_sets(predictions).items()
        ],
        classes=_class_rows(predictions, model.classes),
    )


def _worth(scenes: np.ndarray) -> float:
    """How much of an independent observation each of these photos is."""
    return len(np.unique(scenes)) / len(scenes) if len(scenes) else 1.0


def _compare(
    name: str,
    predictions: Predictions,
    scenes: np.ndarray,
    chosen: np.ndarray,
    unknown_share: float,
) -> Comparison:
    kinds = predictions.kinds[chosen]
    rankings = {
        score: Ranking(values[chosen], kinds) for score, values in predictions.scores.items()
    }
    values = {score: ranking.metrics() for score, ranking in rankings.items()}
    known = predictions.eval_set.known
    worth = _worth(scenes[known]), _worth(scenes[chosen & ~known])
    by_photo = resampled_metrics(rankings, kinds, worth=worth)
    by_class = resampled_metrics(rankings, kinds, predictions.eval_set.classes[chosen], worth=worth)

    def row(score: str) -> ScoreRow:
        gaps = [
            m[score]["excess_aurc"] - m[predictions.own_score]["excess_aurc"]
            for m in (values, by_class)
        ]
        return ScoreRow(
            {m: Estimate.around(value, by_photo[score][m]) for m, value in values[score].items()},
            rankings[score].tied_share,
            None if score == predictions.own_score else Estimate.around(*gaps),
        )

    point = operating_point(predictions.accepted[chosen], kinds, unknown_share, worth)
    unknown_photos = int((kinds == Kind.UNKNOWN).sum())
    return Comparison(name, unknown_photos, point, {score: row(score) for score in rankings})


def _class_rows(predictions: Predictions, labels: tuple[str, ...]) -> list[ClassRow]:
    right, accepted, rows = predictions.kinds == Kind.RIGHT, predictions.accepted, []
    for side in (predictions.eval_set.known, ~predictions.eval_set.known):
        names, index = np.unique(predictions.eval_set.classes[side], return_inverse=True)
        for number, name in enumerate(names):
            members = np.flatnonzero(side)[index == number]
            wrong = members[~right[members]]
            commonest = Counter(predictions.class_id[wrong].tolist()).most_common(1)
            rows.append(
                ClassRow(
                    name=name,
                    known=bool(predictions.eval_set.known[members[0]]),
                    photos=len(members),
                    right=len(members) - len(wrong),
                    accepted=int(accepted[members].sum()),
                    wrongly_accepted=int(accepted[wrong].sum()),
                    taken_for=labels[commonest[0][0]] if commonest else None,
                )
            )
    return rows


def scale(metric: str) -> int:
    """What a table multiplies a metric by. The two areas are times 100 already."""
    return 1 if metric.endswith("aurc") else 100


def conclusion(point: OperatingPoint, max_risk: float) -> list[str]:
    """What is accepted, how much of that is wrong, whether that is good enough, and what to do."""
    goal, more_photos = f"{100 * max_risk:g}%", "train with more photos of other objects and places"
    if point.risk is None:
        return [
            "Accepts: none of these photos.",
            "Error among accepted frames: unknown, because there are none.",
            f"The goal of {goal} cannot be tested.",
            f"Next: {more_photos}.",
        ]
    accepts, stream = f"Accepts: {percent(point.known_accepted)} of known photos", "no frame shows"
    if point.unknown_accepted:
        accepts += f" and {percent(point.unknown_accepted)} of unknown ones"
        stream = f"{100 * point.unknown_share:g}% of all frames show"
    outcome, step = "These photos cannot tell whether the model meets", "evaluate on more scenes"
    if point.risk.low > max_risk:
        outcome = "The model MISSES"
        step = "look at the report's mistakes, and add photos like them to training or to --unknown"
    elif point.risk.high <= max_risk:
        outcome, step = "The model meets", "test it on a bag from the robot with `gpify replay`"
    if point.unknown_accepted is None:
        step = "give --unknown photos of look-alikes, because no unknown thing was tested"
    return [
        f"{accepts}.",
        f"Error among accepted frames: {percent(point.risk)}, if {stream} unknown things.",
        f"{outcome} its goal of {goal}.",
        f"Next: {step}.",
    ]


def score_rows(summary: Summary) -> Iterator[Sequence[object]]:
    ends = ("", "_low", "_high")
    figures = [figure + end for figure in (*METRICS, "behind_model") for end in ends]
    yield ["unknown", "score", *figures, "tied_share"]
    for comparison in summary.comparisons:
        for score, row in comparison.scores.items():
            estimates = (*row.metrics.values(), row.behind_model)
            cells = [cell for e in estimates for cell in (astuple(e) if e else (None,) * 3)]
            yield [comparison.name, score, *cells, row.tied_share]


def photo_rows(predictions: Predictions, labels: Sequence[str]) -> Iterator[Sequence[object]]:
    fields = ("confidence", "softmax_probability", "in_distribution_probability")
    yield ["path", "truth", "label", "status", *fields, *predictions.scores]
    columns = [*(getattr(predictions, field) for field in fields), *predictions.scores.values()]
    known = predictions.eval_set.known
    for index, path in enumerate(predictions.eval_set.paths):
        yield [
            str(path),
            predictions.eval_set.classes[index] if known[index] else None,
            labels[predictions.class_id[index]],
            Status(predictions.status[index]).name.lower(),
            *(float(column[index]) for column in columns),
        ]


def render_page(summary: Summary, predictions: Predictions, labels: Sequence[str]) -> str:
    errors = np.flatnonzero(predictions.kinds != Kind.RIGHT)
    return render(
        "evaluation",
        summary=summary,
        predictions=predictions,
        labels=labels,
        sets=photo_sets(predictions),
        worst=errors[np.argsort(-predictions.confidence[errors], kind="stable")[:WORST]],
        picture=lambda path: thumbnail(read_photo(path, THUMBNAIL), THUMBNAIL),
        metrics=METRICS,
        risk_coverage=risk_coverage,
        histograms=histograms,
        reliability_diagram=reliability_diagram,
        scale=scale,
        conclusion=conclusion,
    )


@falls_back_to_cpu
def evaluate_model(
    folder: Path,
    known: Path,
    unknown: Sequence[Path],
    output: Path,
    *,
    unknown_share: float | None = None,
    quick: bool = False,
    device: str = "auto",
    report: ProgressCallback = lambda stage, share: None,
) -> Summary:
    stored, unknown = read_model(folder), with_own_unknowns(known, unknown)
    manifest = stored.manifest
    goal = manifest.evidence.goal.for_photos(bool(unknown), unknown_share)
    check_outside(output, known)
    files = ReportFolder(output, "evaluation", [SCORES, PHOTOS])
    eval_set = load_eval_set(known, unknown, manifest.classes, report, stored.trained_on)
    model, bank = Model(stored, device, fast=True, bulk=True), stored_bank(stored)
    score_table = ScoreTable.of(model, bank, quick=quick, report=report)
    predictions = predict_eval_set(model, score_table, eval_set, report)
    roots = [known, *unknown]
    scenes = scene_numbers(eval_set.paths, roots, eval_set.labels, predictions.final_features, bank)
    summary = summarise(predictions, scenes, model, goal.unknown_share, files.format)
    with files.staged() as staged:
        write_csv(staged / SCORES, score_rows(summary))
        write_csv(staged / PHOTOS, photo_rows(predictions, manifest.classes))
        files.write(staged, summary, render_page(summary, predictions, manifest.classes))
    return summary


# The charts hold no text from a user, which Matplotlib would read as mathematics.
def risk_coverage(predictions: Predictions, chosen: np.ndarray) -> Figure:
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    kinds = predictions.kinds[chosen]
    for name, colour in (RIVALS | {predictions.own_score: BLUE}).items():
        risk, coverage = Ranking(predictions.scores[name][chosen], kinds).risk_coverage()
        shown = np.unique(np.linspace(0, len(risk) - 1, _POINTS).astype(int))
        width = 2.2 if name == predictions.own_score else 1.1
        axes.plot(100 * coverage[shown], 100 * risk[shown], color=colour, lw=width, label=name)
    coverage = np.linspace(0.001, 1, 200)
    perfect = np.maximum(0, 1 - np.mean(kinds == Kind.RIGHT) / coverage)
    axes.plot(100 * coverage, 100 * perfect, ":", color="grey", label="A perfect ranking")
    if (accepted := predictions.accepted[chosen]).any():
        point = 100 * accepted.mean(), 100 * np.mean(kinds[accepted] != Kind.RIGHT)
        axes.plot(*point, "o", color="black", label="The model's threshold")
    axes.set(xlabel="Coverage: photos accepted, %", ylabel="Risk: wrong or unknown, %")
    axes.set(xlim=(0, 100), ylim=(-0.5, min(100, 125 * perfect[-1] + 5)))
    axes.legend(frameon=False, loc="upper left")
    return figure


def histograms(predictions: Predictions, chosen: np.ndarray, threshold: float) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    panels = {
        "Softmax": predictions.softmax_probability,
        "Pr": predictions.in_distribution_probability,
        "Confidence": predictions.confidence,
    }
    for axes, (name, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for kind, colour in zip(Kind, (BLUE, ORANGE, RED), strict=True):
            if len(shown := values[chosen & (predictions.kinds == kind)].clip(0, 1)):
                shares = 100 * np.histogram(shown, 25, (0, 1))[0] / len(shown)
                edges = np.linspace(0, 1, 26)
                axes.stairs(shares, edges, color=colour, lw=1.6, label=kind.name.capitalize())
        axes.set(xlabel=name, xlim=(0, 1))
    if threshold <= 1:
        axes.axvline(threshold, color="black", linestyle="--", label="Threshold")
    figure.axes[0].set(ylabel="Share of its kind, %")
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, loc="outside right center")
    return figure


def reliability_diagram(predictions: Predictions) -> Figure:
    figure = Figure((5, 4), layout="constrained")
    axes = figure.subplots()
    known = predictions.eval_set.known
    right = predictions.kinds[known] == Kind.RIGHT
    axes.plot((0, 1), (0, 1), ":", color="grey")
    for name, values, colour in (
        ("Softmax", predictions.softmax_probability, ORANGE),
        ("Confidence", predictions.confidence, BLUE),
    ):
        claimed, actual, counts = reliability(values[known], right)
        axes.plot(claimed, actual, color=colour, label=name)
        axes.scatter(claimed, actual, 8 + 300 * counts / counts.sum(), colour)
    axes.set(xlabel="Claimed", ylabel="Share right", xlim=(0, 1.03), ylim=(-0.03, 1.05))
    axes.legend(frameon=False, loc="lower right")
    return figure
