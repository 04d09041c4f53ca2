"""The demo's drive where there is no ROS: the same model and gate, with a made-up clock."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gpify_ros.gate.machine import Gate, Now, Verdict
from gpify_ros.model.model import Model
from gpify_ros.model.result import Result
from gpify_ros.settings import GateSettings
from gpify_ros.times import SECOND


def drive_in_process(
    folder: Path, device: str, frames: Iterable[np.ndarray]
) -> Iterator[tuple[Result, bool]]:
    gate = Gate(GateSettings())
    for number, result in enumerate(map(Model.load(folder, device), frames), 1):
        stamp = number * SECOND // 10
        yield result, gate.receive(Verdict.of(result, stamp), Now(stamp, stamp)).open
