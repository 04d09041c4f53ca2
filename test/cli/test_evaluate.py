import json
import shutil

import numpy as np
import pytest
from programs import gpify, table
from sklearn.metrics import roc_auc_score

from gpify_ros import InputError, Model, Status
from gpify_ros.confidence import paper_recipe
from gpify_ros.confidence.evidence import Reference
from gpify_ros.evaluation.evaluate import evaluate_model
from gpify_ros.images.photos import read_photo
from gpify_ros.training.train import NetworkSource, train_model

HOSTILE = "=1+1 <img src=x onerror=alert(1)> $\\frac$ 猫"
PAPERS_ROWS = {
    *("MSP", "Entropy", "L1", "Residual", "KNN", "NF", "Energy", "ViM", "GradNorm"),
    *(f"SIRC({a}, {b})" for a in ("MSP", "-H") for b in ("L1", "Residual", "KNN")),
    *("SIRC(MSP, NF)", "GPify paper, train", "GPify paper, std=1", "GPify paper, optimised"),
}


@pytest.fixture(scope="module")
def run(ground_folder, site, tmp_path_factory):
    """The command, with two unknown folders. One has a name that is markup and a formula."""
    home = tmp_path_factory.mktemp("evaluate")
    shutil.copytree(site / "unknown/cat", home / HOSTILE)
    unknown = ("--unknown", HOSTILE, "--unknown", site / "unknown")
    done = gpify(
        "evaluate", ground_folder, site / "known", *unknown, "-o", "out", "--quick", cwd=home
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, home / "out"


def test_each_unknown_folder_is_scored_apart_and_then_together(run, site):
    printed, out = run
    summary = json.loads((out / "evaluation.json").read_text())
    counts = {each["name"]: each["unknown_photos"] for each in summary["comparisons"]}
    cats = len(list((site / "unknown/cat").iterdir()))
    assert counts == {HOSTILE: cats, str(site / "unknown"): 96, "all unknown folders": 96}
    lines = printed.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["Accepts:", "Error", "These", "Next:"]
    assert printed.count("GPify default *") == 3
    assert len(table(out / "scores.csv")) == 3 * len(summary["comparisons"][0]["scores"])


def test_the_figures_follow_from_the_photos_and_those_from_the_model(run, ground_model):
    photos = table(run[1] / "photos.csv")
    pooled = json.loads((run[1] / "evaluation.json").read_text())["comparisons"][-1]
    known = np.array([bool(row["truth"]) for row in photos])
    for score, row in pooled["scores"].items():
        expected = roc_auc_score(known, [float(photo[score]) for photo in photos])
        assert row["metrics"]["auroc_known_unknown"]["value"] == pytest.approx(expected)
    accepted = np.array([row["status"] == "accepted" for row in photos])
    assert pooled["at_threshold"]["known_accepted"]["value"] == accepted[known].mean()
    for row in photos[: known.sum() : 20]:
        result = ground_model(read_photo(run[1] / row["path"]))
        assert (row["label"], Status[row["status"].upper()]) == (result.label, result.status)
        assert float(row["GPify default"]) == pytest.approx(result.confidence, abs=0.02)


def test_a_name_stays_text_in_a_spreadsheet(run):
    assert table(run[1] / "scores.csv")[0]["unknown"] == f"'{HOSTILE}"


def test_a_browser_shows_every_picture_and_the_names_as_text(run, browser):
    page = browser(run[1] / "report.html")
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 31
    assert page.locator("img").count() == 31
    assert f"Scores: {HOSTILE}" in page.locator("h2").all_inner_texts()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_every_row_of_the_paper_is_there_for_either_recipe(
    ground_folder, few_photos, site, tmp_path, monkeypatch
):
    monkeypatch.setattr(paper_recipe, "EPOCHS", 5)
    paper = tmp_path / "paper"
    train_model(few_photos, paper, NetworkSource("resnet18"), reference=Reference.TRAIN)
    for folder, own in ((ground_folder, "GPify default"), (paper, "GPify paper, train")):
        summary = evaluate_model(folder, site / "known", [site / "unknown/cat"], tmp_path / "out")
        (comparison,) = summary.comparisons
        assert set(comparison.scores) == PAPERS_ROWS | {
            "Mahalanobis++",
            "Max logit",
            "GPify default",
        }
        assert summary.model_score == own
    assert Model.load(paper, "cpu").runtime.name == "OpenVINO f32"


def test_training_photos_are_left_out_and_unknown_ones_are_optional(
    ground_folder, few_photos, site, tmp_path, caplog
):
    with pytest.raises(InputError, match="trained on every photo"):
        evaluate_model(ground_folder, few_photos, [], tmp_path / "out")
    shutil.copy(next(site.glob("known/brick/*")), few_photos / "brick/new.png")
    summary = evaluate_model(ground_folder, few_photos, [], tmp_path / "out", quick=True)
    assert (summary.known_photos, summary.training_photos_left_out) == (1, 18)
    assert "left out: 18" in caplog.text
    assert summary.comparisons[0].scores["MSP"].metrics["fpr95"] is None


@pytest.mark.parametrize("name", ["report.html", "photos.csv", "evaluation.json"])
def test_a_users_file_is_never_replaced(ground_folder, site, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is not from an earlier evaluation"):
        evaluate_model(ground_folder, site / "known", [], tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_copies_of_a_few_scenes_do_not_show_that_a_model_meets_its_goal(run):
    summary = json.loads((run[1] / "evaluation.json").read_text())
    assert summary["known_scenes"] <= summary["known_photos"] / 3
    assert "The model meets" not in run[0]
