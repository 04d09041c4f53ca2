"""Draws softmax beside GPify over the demo's drive."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gpify_ros.demo.ground import FRAMES_PER_SCENE, Step
from gpify_ros.model.result import Result
from gpify_ros.reports.pages import BLUE, GREEN, ORANGE


def draw_drive(
    drive: Sequence[Step], results: Sequence[Result], gate: Sequence[bool], path: Path
) -> None:
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    strip, plot = figure.subplots(2, sharex=True, height_ratios=(1, 3.1))
    for start in range(0, len(drive), FRAMES_PER_SCENE):
        step = drive[start + FRAMES_PER_SCENE // 2]
        left, right = start + 0.5, start + FRAMES_PER_SCENE + 0.5
        strip.imshow(step.frame, extent=(left + 0.1, right - 0.1, 0, 1), aspect="auto")
        strip.text((left + right) / 2, 1.06, step.scene, ha="center")
        if not step.known:
            shade = plot.axvspan(left, right, color="0.92", linewidth=0)
    shade.set_label("never seen in training")
    strip.set_axis_off()

    frames = np.arange(1, len(results) + 1)
    confidence = np.array([result.confidence for result in results])
    accepted = np.array([result.accepted for result in results])
    plot.plot(frames, [r.softmax_probability for r in results], color=ORANGE, label="softmax")
    plot.plot(frames, confidence, color=BLUE, label="GPify")
    plot.plot(frames[accepted], confidence[accepted], "o", color=BLUE, ms=4, label="accepted")
    plot.bar(frames[list(gate)], 0.03, 1, 0.26, color=GREEN, label="gate open")
    plot.axhline(results[0].threshold, color="0.3", linestyle=":", label="threshold")
    plot.set(xlim=(0.5, len(drive) + 0.5), ylim=(0.26, 1.03), xlabel="frame", ylabel="confidence")
    plot.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=110)
