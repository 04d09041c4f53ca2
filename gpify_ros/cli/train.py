import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpify_ros.cli.options import Device, Json
from gpify_ros.cli.terminal import progress
from gpify_ros.cli.wording import expectations
from gpify_ros.confidence.evidence import DEFAULT_MAX_RISK
from gpify_ros.model.manifest import DEFAULT_BACKBONE


def train(
    photos: Annotated[Path, typer.Argument(metavar="PHOTOS", help="A folder for each class.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model folder to write.")],
    backbone: Annotated[
        str, typer.Option(help="A timm name. efficientnet_b0 suits small computers.")
    ] = DEFAULT_BACKBONE,
    weights: Annotated[
        Path | None, typer.Option(help="The backbone's weights, in place of a download.")
    ] = None,
    recipe: Annotated[Literal["default"], typer.Option(help="How to fit the flow.")] = "default",
    max_risk: Annotated[
        float, typer.Option(help="The share of accepted frames that may be wrong.")
    ] = DEFAULT_MAX_RISK,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For every random choice.")] = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Turn a folder of photos into a model, and say how far to trust it."""
    from gpify_ros.training.train import train_model

    with progress() as report:
        model_id, manifest = train_model(
            photos,
            output,
            backbone_name=backbone,
            weights=weights,
            max_risk=max_risk,
            seed=seed,
            device=device,
            report=report,
        )
    if as_json:
        print(json.dumps({"model_id": model_id} | manifest.model_dump(mode="json")))
        return
    print(f"Wrote {output}: {len(manifest.classes)} classes, {manifest.evidence.photos} photos.")
    print(*expectations(manifest), sep="\n")
