import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from gpify_ros.cli.options import Device
from gpify_ros.cli.output import expectations, progress, verdict
from gpify_ros.decision import Result

# The demo should work on a slow computer too.
_GATE_TIMEOUT = 3.0


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where the model and the picture go.")
    ] = Path("gpify-demo"),
    device: Device = "auto",
) -> None:
    """Train on built-in photos of ground, then drive the node and the gate over them."""
    from gpify_ros.model.store import check_destination

    model_folder, picture = output / "model", output / "drive.png"
    check_destination(model_folder)

    from gpify_ros.demo import draw_drive, drive_in_process, plan_drive, write_training_photos
    from gpify_ros.model.store import read_model
    from gpify_ros.training.train import train_model

    print("Training on photos of brick, grass and gravel.", flush=True)
    with tempfile.TemporaryDirectory() as photos, progress() as report:
        write_training_photos(Path(photos))
        train_model(Path(photos), model_folder, device=device, report=report)
    manifest = read_model(model_folder).manifest
    print(*expectations(manifest), "", sep="\n")

    drive = plan_drive()
    frames = [step.frame for step in drive]
    verdicts: Iterator[tuple[Result, bool]]
    try:
        from gpify_ros.nodes.demo_camera import drive_nodes
    except ImportError as error:
        print(f"ROS 2 is not available here ({error}), so the frames run in-process.", flush=True)
        verdicts = drive_in_process(model_folder, device, frames)
    else:
        print(
            "Publishing a drive to the node and the gate over DDS, on localhost only.", flush=True
        )
        verdicts = drive_nodes(model_folder, device, _GATE_TIMEOUT, frames)

    results, gate = [], []
    for (result, is_open), step in zip(verdicts, drive, strict=True):
        results.append(result)
        gate.append(is_open)
        state = "open" if is_open else "locked"
        print(f"{len(results):3}  {state:<6}  {step.scene:<13} {verdict(result)}", flush=True)

    draw_drive(drive, results, gate, picture)
    pairs = list(zip(drive, results, strict=True))
    right = [r.accepted and r.label == step.scene for step, r in pairs if step.known]
    unknown = [r.accepted for step, r in pairs if not step.known]
    print(f"\nKnown ground: {sum(right)} of {len(right)} frames accepted with the right label.")
    print(f"Unknown things and a covered lens: {sum(unknown)} of {len(unknown)} frames accepted.")
    opened = [step.known for step, is_open in zip(drive, gate, strict=True) if is_open]
    print(
        f"The gate was open on {sum(opened)} known frames and {opened.count(False)} unknown ones."
    )
    print(f"Saved {picture} and {model_folder}.")
