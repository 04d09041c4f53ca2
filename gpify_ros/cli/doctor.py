import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gpify_ros.cli.options import Device, Json
from gpify_ros.doctor import (
    Finding,
    check_device,
    check_libraries,
    check_model,
    check_python,
    check_ros,
    check_topic,
)


def doctor(
    model_folder: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="A model to check.")
    ] = None,
    topic: Annotated[str | None, typer.Option(help="A camera topic to check.")] = None,
    seconds: Annotated[float, typer.Option(min=0.5, max=600, help="How long to listen.")] = 3,
    use_sim_time: Annotated[
        bool, typer.Option("--use-sim-time", help="Compare stamps with /clock.")
    ] = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Find out why a set-up does not work, and how to fix it."""

    def findings() -> Iterator[Finding]:
        yield check_python()
        yield (libraries := check_libraries())
        yield (ros := check_ros())
        if libraries.level == "ok":
            yield (processor := check_device(device))
            if model_folder:
                usable = "cpu" if processor.level == "problem" else device
                yield from check_model(model_folder, usable)
        if topic is not None and ros.level == libraries.level == "ok":
            from gpify_ros.nodes.sampling import sample_topic

            yield from check_topic(sample_topic(topic, seconds, use_sim_time))

    found = []
    for finding in findings():
        found.append(finding)
        if not as_json:
            fix = f"\n{'':8} Fix: {finding.fix}." if finding.fix else ""
            print(f"{finding.level.upper():<8} {finding.subject}: {finding.text}{fix}", flush=True)
    healthy = all(finding.level != "problem" for finding in found)
    if as_json:
        print(json.dumps({"ok": healthy, "findings": [asdict(finding) for finding in found]}))
    raise typer.Exit(0 if healthy else 1)
