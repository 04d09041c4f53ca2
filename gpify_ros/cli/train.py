from pathlib import Path
from typing import Annotated, Literal

import typer

from gpify_ros.cli.options import Device, Json, Output, Unknown
from gpify_ros.cli.terminal import progress
from gpify_ros.cli.wording import as_json_line, expectations
from gpify_ros.confidence.evidence import Goal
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
    recipe: Annotated[Literal["default"], typer.Option(help="How to fit the flow.")] = "default",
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
    goal = Goal(max_risk, unknown_share)

    from gpify_ros.training.train import train_model

    with progress() as report:
        model_id, manifest = train_model(
            photos,
            output,
            backbone_name=backbone,
            weights=weights,
            unknown=unknown or (),
            goal=goal,
            seed=seed,
            device=device,
            report=report,
        )
    if as_json:
        print(as_json_line(model_id, manifest))
        return
    print(f"Wrote {output}: {len(manifest.classes)} classes, {manifest.evidence.photos} photos.")
    print(*expectations(manifest), sep="\n")
