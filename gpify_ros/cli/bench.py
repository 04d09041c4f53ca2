import json
import re
from dataclasses import asdict
from typing import Annotated

import typer

from gpify_ros.cli.options import Device, Json, ModelFolder
from gpify_ros.errors import InputError


def bench(
    model_folder: ModelFolder,
    size: Annotated[str, typer.Option(help="The frame's WIDTHxHEIGHT.")] = "1280x720",
    frames: Annotated[int, typer.Option(min=1, help="How many frames to time.")] = 100,
    threads: Annotated[int, typer.Option(min=0, help="The most cores. 0 takes them all.")] = 0,
    compile: Annotated[
        bool, typer.Option("--compile", help="On a GPU, first spend a minute on faster kernels.")
    ] = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Time a whole frame here, beside a plain PIL and eager float32 node."""
    match = re.fullmatch(r"([1-9]\d{0,3})[xX]([1-9]\d{0,3})", size)
    if not match:
        raise InputError(f"--size is {size!r}: give WIDTHxHEIGHT under 10000, such as 1280x720")
    width, height = int(match[1]), int(match[2])

    from gpify_ros.evaluation.speed import Timing, gate_timeout, time_frames
    from gpify_ros.model.model import Model
    from gpify_ros.runtimes.devices import run_on_device

    def measure(chosen: object, reason: str) -> tuple[Model, list[Timing]]:
        """The plain node's copy of the network may not fit on the GPU beside the model."""
        model = Model.load(model_folder, "cpu" if str(chosen) == "cpu" else device, threads=threads)
        if str(chosen) == "cpu":
            model.device_reason = reason
        if compile:
            model.compile()
        return model, time_frames(model, width, height, frames)

    model, (ours, plain) = run_on_device(device, measure)
    speedup = plain.median_ms / ours.median_ms
    timeout = gate_timeout(model, ours)
    if as_json:
        where = {"device": str(model.device), "runtime": model.runtime.name}
        times = {"gpify": asdict(ours), "plain": asdict(plain), "speedup": speedup}
        times["gate_timeout"] = timeout
        print(json.dumps(where | {"width": width, "height": height, "frames": frames} | times))
        return
    print(f"{model.manifest.backbone.name} on {model.device} ({model.device_reason})")
    print(f"{frames} frames of {width} x {height} rgb8, from frame to result:")
    for name, timing in ((f"gpify, {model.runtime.name}", ours), ("plain node", plain)):
        print(f"  {name:<24}median {timing.median_ms:7.2f} ms   99% {timing.p99_ms:7.2f} ms")
    print(f"{speedup:.1f}x the plain node's speed, {1000 / ours.median_ms:.0f} frames a second.")
    print(f"Gate: set timeout to {timeout:g} s or more, for a camera of at least 10 Hz.")
