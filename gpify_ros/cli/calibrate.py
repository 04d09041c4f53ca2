from typing import Annotated

import typer

from gpify_ros.cli.options import Device, Json, Known, ModelFolder, Output, Unknown
from gpify_ros.cli.output import as_json_line, expectations, progress


def calibrate(
    model_folder: ModelFolder,
    known: Known,
    output: Output,
    unknown: Unknown = None,
    max_risk: Annotated[
        float | None, typer.Option(help="As for train. By default, the model's own.")
    ] = None,
    unknown_share: Annotated[
        float | None, typer.Option(help="As for train. By default, the model's own.")
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Reset a model's threshold from photos taken on site, with a guarantee."""
    from gpify_ros.training.calibrate import calibrate_model

    with progress() as report:
        model_id, manifest = calibrate_model(
            model_folder,
            known,
            unknown or [],
            output,
            max_risk=max_risk,
            unknown_share=unknown_share,
            device=device,
            report=report,
        )
    if as_json:
        print(as_json_line(model_id, manifest))
    else:
        print(f"Wrote {output}.", *expectations(manifest), sep="\n")
