from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from gpify_ros.cli.options import Device, Json, Known, ModelFolder, ReportOutput, Unknown
from gpify_ros.cli.output import progress

if TYPE_CHECKING:
    from gpify_ros.evaluation.evaluate import Comparison

_HEADINGS = """\
                        AUROC: right  right  known
Score                        /wrong  /unk.  /unk.  FPR95   AURC   Tied  Excess AURC"""


def evaluate(
    model_folder: ModelFolder,
    known: Known,
    output: ReportOutput,
    unknown: Unknown = None,
    unknown_share: Annotated[
        float | None, typer.Option(help="For risk and coverage. By default, the model's own.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Skip the rows that need the paper's flow to be fitted.")
    ] = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure a model on new photos, beside the paper's baselines."""
    from gpify_ros.evaluation.evaluate import conclusion, evaluate_model
    from gpify_ros.reports import REPORT, percent, summary_json

    with progress() as report:
        summary = evaluate_model(
            model_folder,
            known,
            unknown or [],
            output,
            unknown_share=unknown_share,
            quick=quick,
            device=device,
            report=report,
        )
    if as_json:
        print(summary_json(summary))
        return
    # The last comparison holds all the unknown photos.
    print(*conclusion(summary.comparisons[-1].at_threshold, summary.max_risk), "", sep="\n")
    photos = f"{summary.known_photos} known photos of {summary.known_scenes} scenes"
    print(f"Accuracy: {percent(summary.accuracy)} on {photos}. Brackets hold 95% intervals.")
    errors = ", ".join(f"{name} {value:.1%}" for name, value in summary.ece.items())
    print(f"Calibration error (ECE): {errors}.")
    print(f"Wrote {output / REPORT}, with JSON and CSV beside it.")
    print("\nHow other scores would rank the same photos, times 100. * is this model's confidence.")
    for comparison in summary.comparisons:
        print(f"\n== {comparison.name}")
        if comparison is not summary.comparisons[-1]:
            print(*conclusion(comparison.at_threshold, summary.max_risk)[:3], sep="\n")
        print(*_HEADINGS.splitlines(), *_table(comparison, summary.model_score), sep="\n")


def _table(comparison: "Comparison", own: str) -> Iterator[str]:
    from gpify_ros.evaluation.evaluate import scale

    for score, row in comparison.scores.items():
        *others, (_, excess) = row.metrics.items()
        assert excess is not None
        cells = [f"{scale(metric) * each.value:.1f}" if each else "-" for metric, each in others]
        cells += [f"{100 * row.tied_share:.1f}", f"{excess.value:.1f}"]
        name = f"{score} *" if score == own else score
        figures = "".join(f"{cell:>7}" for cell in cells)
        yield f"{name:<28}{figures} ({excess.low:.1f} to {excess.high:.1f})"
