from pathlib import Path
from typing import Annotated

import typer

from gpify_ros.cli.options import Bags, Device, Json, LabelFile, ModelFolder, ReportOutput, Topic
from gpify_ros.cli.output import progress
from gpify_ros.errors import InputError


def replay(
    model_folder: ModelFolder,
    bags: Bags,
    output: ReportOutput,
    topic: Topic = None,
    labels: LabelFile = None,
    params_file: Annotated[
        list[Path] | None,
        typer.Option(help="A copy of config/gpify.yaml. May be repeated."),
    ] = None,
    latency: Annotated[
        float, typer.Option(help="Seconds that the robot takes for a frame, such as 0.05.")
    ] = 0.0,
    fail_above_risk: Annotated[
        float | None, typer.Option(help="Exit with 1 if a larger share of accepts is wrong.")
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Show what the node and the gate would have done over recorded bags."""
    if not 0 <= latency <= 10:
        raise InputError(f"--latency is {latency:g}: give seconds from 0 to 10, such as 0.05")
    if fail_above_risk is not None and not (labels and 0 <= fail_above_risk < 1):
        raise InputError("--fail-above-risk needs --labels, and a share under 1, such as 0.05")

    from gpify_ros.replay.replay import describe, replay_bags
    from gpify_ros.reports import REPORT, summary_json

    with progress() as report:
        summary = replay_bags(
            model_folder,
            bags,
            output,
            topic=topic,
            labels=labels,
            settings=params_file or (),
            latency=latency,
            device=device,
            report=report,
        )
    if as_json:
        print(summary_json(summary))
    else:
        if len(summary.bags) > 1:
            print(*describe(summary), "", sep="\n")
        for bag in summary.bags:
            heading = [f"== {bag.bag}, {bag.topic}"]
            lines = [*describe(bag), *(f"Note: {note}." for note in bag.notes)]
            if len(summary.bags) == 1:
                heading, lines = [], [*lines, f"The frames are from {bag.topic} in {bag.bag}."]
            print(*heading, *lines, "", sep="\n")
        print(f"Wrote {output / REPORT}, with JSON, CSV and bags of the verdicts beside it.")
    if summary.failed:
        raise typer.Exit(2)
    if fail_above_risk is not None:
        scores = summary.labels
        # A release must not pass on no evidence.
        if scores is None or scores.risk is None:
            _fail("no labelled frame was accepted, so the risk is unknown")
        elif scores.risk.value > fail_above_risk:
            _fail(f"the risk of {scores.risk.value:.2%} is above {fail_above_risk:.2%}")


def _fail(why: str) -> None:
    typer.echo(f"gpify: failed: {why}", err=True)
    raise typer.Exit(1)
