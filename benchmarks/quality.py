"""Scores a model on a task's `test/` and `unknown/` photos, in its fast and its plain runtime.

python benchmarks/quality.py MODEL TASK
"""

import sys
from pathlib import Path

import numpy as np

from gpify_ros import Model, Result
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.model.runtimes.second_look import SecondLook


def main(folder: Path, task: Path) -> None:
    known, unknown = find_photos(task / "test"), find_photos(task / "unknown")
    models = Model.load(folder), Model.load(folder, fast=False)
    fast, plain = ([model(read_photo(path)) for path in known + unknown] for model in models)
    same = [(a.label, a.status) == (b.label, b.status) for a, b in zip(fast, plain, strict=True)]
    print(f"{task.name}, {models[0].manifest.backbone.name}, {models[0].runtime.name}")
    print(
        f"  same label and status as the plain runtime: {np.mean(same[: len(known)]):.1%} of "
        f"test photos, {np.mean(same[len(known) :]):.1%} of unknown photos"
    )
    if isinstance(runtime := models[0].runtime, SecondLook):
        close = [runtime.close_call(runtime.quick(read_photo(path))) for path in known + unknown]
        print(f"  close calls, run again in float32: {np.mean(close):.1%}")
    print_promises(models[0], fast, [path.parent.name for path in known])


def print_promises(model: Model, results: list[Result], truth: list[str]) -> None:
    """The first `len(truth)` results are of known photos, and the rest of unknown ones."""
    right = np.array([r.label == label for r, label in zip(results, truth, strict=False)])
    known, unknown = np.split(np.array([result.accepted for result in results]), [len(truth)])
    expected = model.manifest.evidence
    share = expected.goal.unknown_share
    wrong = (1 - share) * (known & ~right).mean() + share * unknown.mean()
    accepted = (1 - share) * known.mean() + share * unknown.mean()
    for name, measured, estimate in (
        ("accuracy", right.mean(), expected.accuracy),
        ("known photos accepted", known.mean(), expected.known_accepted),
        ("unknown photos accepted", unknown.mean(), expected.unknown_accepted),
        ("error among accepted", wrong / accepted if accepted else 0, expected.risk or 0),
    ):
        print(f"  {name}: {measured:.1%} (train estimated {estimate:.1%})")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
