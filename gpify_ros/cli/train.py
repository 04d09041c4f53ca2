from pathlib import Path
from typing import Annotated, Literal

import typer

from gpify_ros.cli.options import Device, Json, Output, Unknown
from gpify_ros.cli.terminal import progress
from gpify_ros.cli.wording import as_json_line, expectations
from gpify_ros.confidence.evidence import Goal, Reference
from gpify_ros.errors import InputError
from gpify_ros.images.region import parse_box
from gpify_ros.model.manifest import DEFAULT_BACKBONE


def train(
    photos: Annotated[Path, typer.Argument(metavar="PHOTOS", help="A folder for each class.")],
    output: Output,
    unknown: Unknown = None,
    backbone: Annotated[
        str, typer.Option(help="A timm name. efficientnet_b0 suits small computers.")
    ] = DEFAULT_BACKBONE,
    weights: Annotated[
        Path | None, typer.Option(help="The backbone's weights, in place of a download.")
    ] = None,
    roi: Annotated[
        str,
        typer.Option(
            metavar="LEFT,TOP,WIDTH,HEIGHT",
            help="The part of each frame to judge, in shares of the frame or in pixels.",
        ),
    ] = "0,0,1,1",
    recordings: Annotated[
        bool, typer.Option("--recordings", help="Each subfolder of a class is one recording.")
    ] = False,
    recipe: Annotated[
        Literal["default", "paper"], typer.Option(help="paper needs thousands of photos.")
    ] = "default",
    reference: Annotated[
        Reference | None, typer.Option(help="For the paper's Pr. By default, optimised.")
    ] = None,
    max_risk: Annotated[
        float, typer.Option(help="The share of accepted frames that may be wrong.")
    ] = Goal.max_risk,
    unknown_share: Annotated[
        float, typer.Option(help="The share of all frames expected to show unknown things.")
    ] = Goal.unknown_share,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For every random choice.")] = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Turn a folder of photos into a model, and say how far to trust it."""
    goal, box = Goal(max_risk, unknown_share), parse_box(roi)
    if recipe == "paper":
        reference = reference or Reference.OPTIMISED
    elif reference:
        raise InputError("--reference belongs to the paper's recipe: give --recipe paper too")

    from gpify_ros.training.train import train_model

    with progress() as report:
        model_id, manifest = train_model(
            photos,
            output,
            backbone_name=backbone,
            weights=weights,
            unknown=unknown or (),
            roi=box,
            recordings=recordings,
            reference=reference,
            goal=goal,
            seed=seed,
            device=device,
            report=report,
        )
    if as_json:
        print(as_json_line(model_id, manifest))
        return
    photo_count = sum(manifest.photos_per_class)
    print(f"Wrote {output}: {len(manifest.classes)} classes, {photo_count} photos.")
    print(*expectations(manifest), sep="\n")
