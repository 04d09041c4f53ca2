import json
import os
import subprocess
import sys

import pytest
from programs import gpify

from gpify_ros.images.photos import find_photos, read_photo


def test_predict_gives_what_the_python_api_gives(ground_folder, ground_model, few_photos):
    done = gpify("predict", ground_folder, few_photos, "--json")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0
    for row, path in zip(rows, find_photos(few_photos), strict=True):
        result = ground_model(read_photo(path))
        assert (row["path"], row["label"]) == (str(path), path.parent.name)
        assert (row["status"], row["accepted"]) == (result.status.name.lower(), result.accepted)
        assert row["class_confidences"] == pytest.approx(result.class_confidences, abs=0.005)


def test_predict_reports_an_unreadable_photo_and_judges_the_rest(ground_folder, few_photos):
    (few_photos / "brick/[bold]broken.jpg").write_text("not a photo")
    (few_photos / "brick/0.png").rename(few_photos / "brick" / os.fsdecode(b"caf\xe9.png"))
    done = gpify("predict", ground_folder, few_photos / "brick")
    (bad,) = [line for line in done.stdout.splitlines() if line.startswith("bad_image")]
    assert (done.returncode, len(done.stdout.splitlines())) == (2, 7)
    assert bad.endswith("[bold]broken.jpg")
    assert "[bold]broken.jpg" in done.stderr


@pytest.mark.parametrize("verb", ["predict", "info", "bench"])
def test_a_damaged_model_gives_one_line(folder_copy, few_photos, verb):
    (weights,) = folder_copy.glob("scorer*")
    weights.write_bytes(weights.read_bytes()[:1000])
    done = gpify(verb, folder_copy, *([few_photos] if verb == "predict" else []))
    (problem,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{weights} is damaged" in problem


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["trian"], "trian"),
        (["train", "photos"], "--output"),
        (["train", "photos", "-o", "model", "--seed", "x"], "--seed"),
        (["train", "photos", "-o", "model", "--max-risk", "5"], "between 0 and 1"),
        (["info", "nowhere"], "nowhere"),
        (["predict", "model", "nowhere"], "nowhere"),
        (["bench", "model", "--size", "big"], "--size"),
    ],
)
def test_a_mistyped_command_gives_one_line(arguments, named, tmp_path):
    done = gpify(*arguments, cwd=tmp_path)
    (problem,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert named in problem


def test_info_and_help_do_not_import_torch(ground_folder, ground_model):
    for arguments in (["--help"], ["info", ground_folder, "--json"]):
        done = gpify(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "typer" in imported
        assert "torch" not in imported
    described = json.loads(done.stdout)
    assert described["model_id"] == ground_model.model_id
    assert described["classes"] == ["brick", "grass", "gravel"]


def test_bench_reports_both_contenders(ground_folder):
    report = json.loads(gpify("bench", ground_folder, "--frames", 3, "--json").stdout)
    ratio = report["plain"]["median_ms"] / report["gpify"]["median_ms"]
    assert report["speedup"] == pytest.approx(ratio)
    assert report["gate_timeout"] >= 0.2 + 3 * report["gpify"]["p99_ms"] / 1000


def test_a_python_without_the_dependencies_is_named():
    code = "import sys; sys.modules['typer'] = None; import gpify_ros.entry as e; e.command_line()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{sys.executable} has no module typer: activate" in done.stderr
