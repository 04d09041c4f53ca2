"""Compares a model's fast and plain runtimes on a task's `test/` and `unknown/` photos.

python benchmarks/agreement.py MODEL TASK
"""

import sys
from pathlib import Path

import numpy as np

from gpify_ros import Model
from gpify_ros.cli.output import progress
from gpify_ros.evaluation.eval_set import kinds_of, load_eval_set
from gpify_ros.evaluation.metrics import Ranking
from gpify_ros.model.model import predict_photos


def main(folder: Path, task: Path) -> None:
    models = Model.load(folder, bulk=True), Model.load(folder, fast=False)
    verdicts, excess = [], []
    with progress() as report:
        eval_set = load_eval_set(task / "test", [task / "unknown"], models[0].classes, report)
        for model in models:
            results = [
                r for batch, _ in predict_photos(model, eval_set.paths, report) for r in batch
            ]
            verdicts.append(np.array([(result.class_id, result.status) for result in results]))
            confidences = np.array([result.confidence for result in results])
            ranking = Ranking(confidences, kinds_of(verdicts[-1][:, 0], eval_set))
            excess.append(float(ranking.metrics()["excess_aurc"]))
    same = np.equal(*verdicts).all(1)
    print(f"{task.name}, {models[0].manifest.backbone.name}, {models[0].runtime.name}")
    print(
        f"  same label and status as the plain runtime: {same[eval_set.known].mean():.1%} of "
        f"test photos, {same[~eval_set.known].mean():.1%} of unknown photos"
    )
    print("  excess AURC: {:.2f}, and {:.2f} in the plain runtime".format(*excess))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
