import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from gpify_ros.cli.options import Device
from gpify_ros.cli.terminal import progress
from gpify_ros.cli.wording import expectations, verdict
from gpify_ros.model.folder import check_destination
from gpify_ros.model.result import Result


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where the model and the picture go.")
    ] = Path("gpify-demo"),
    device: Device = "auto",
) -> None:
    """Train on built-in photos of ground, then drive the node over them."""
    model_folder, picture = output / "model", output / "drive.png"
    check_destination(model_folder)

    from gpify_ros.demo.ground import plan_drive, write_training_photos
    from gpify_ros.demo.picture import draw_drive
    from gpify_ros.model.model import Model
    from gpify_ros.training.train import train_model

    print("Training on photos of brick, grass and gravel.", flush=True)
    with tempfile.TemporaryDirectory() as photos, progress() as report:
        write_training_photos(Path(photos))
        _, manifest = train_model(Path(photos), model_folder, device=device, report=report)
    print(*expectations(manifest), "", sep="\n")

    drive = plan_drive()
    frames = [step.frame for step in drive]
    verdicts: Iterator[Result]
    try:
        from gpify_ros.nodes.demo_camera import drive_node
    except ImportError as error:
        print(f"ROS 2 is not available here ({error}), so the frames run in-process.", flush=True)
        verdicts = map(Model.load(model_folder, device), frames)
    else:
        print("Publishing a drive to the ROS 2 node over DDS, on localhost only.", flush=True)
        verdicts = drive_node(model_folder, device, frames)

    results = []
    for result, step in zip(verdicts, drive, strict=True):
        results.append(result)
        print(f"{len(results):3}  {step.scene:<13} {verdict(result)}", flush=True)

    draw_drive(drive, results, picture)
    judged = list(zip(drive, results, strict=True))
    right = [r.accepted and r.label == step.scene for step, r in judged if step.known]
    unknown = [r.accepted for step, r in judged if not step.known]
    print(f"\nKnown ground: {sum(right)} of {len(right)} frames accepted with the right label.")
    print(f"Unknown things and a covered lens: {sum(unknown)} of {len(unknown)} frames accepted.")
    print(f"Saved {picture} and {model_folder}.")
