"""test/format_1 holds a model as release 0.1.0 wrote it. It must never be written again."""

import json
from pathlib import Path

import pytest

from gpify_ros import Model
from gpify_ros.images.photos import read_photo

HOME = Path(__file__).parents[1] / "format_1"


@pytest.mark.parametrize(("fast", "tolerance"), [(False, 1e-3), (True, 0.03)])
def test_a_model_of_format_1_gives_the_results_that_it_first_gave(fast, tolerance):
    model = Model.load(HOME / "model", "cpu", fast=fast)
    results = json.loads((HOME / "results.json").read_text())
    assert {result["status"] for result in results.values()} >= {"accepted", "unfamiliar"}
    for name, expected in results.items():
        found = model(read_photo(HOME / name)).as_json()
        for field in ("status", "label", "model_id", "threshold", "roi"):
            assert found[field] == expected[field]
        for field in ("class_confidences", "in_distribution_probability"):
            assert found[field] == pytest.approx(expected[field], abs=tolerance)
        if not fast:
            assert found["log_likelihood"] == pytest.approx(
                expected["log_likelihood"], rel=tolerance
            )
