import json
import shutil

import pytest
from programs import gpify, table

from gpify_ros import InputError
from gpify_ros.confidence import paper_recipe
from gpify_ros.model.bim import Budget
from gpify_ros.paper import published
from gpify_ros.paper.experiment import Sizes, draw_split
from gpify_ros.paper.reproduce import reproduce_paper
from gpify_ros.training.finetune import TrainingOptions

SIZES = Sizes(known_classes=2, unknown_classes=1, flow_photos=20, test_photos=10)


def quiet(stage, share):
    pass


@pytest.fixture
def photos(ground_photos, tmp_path):
    for home in ground_photos.iterdir():
        for index in range(30):
            (place := tmp_path / "set" / ("train", "val")[index % 3 > 0] / home.name).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(home / f"{index}.png", place)
    return tmp_path / "set"


def test_the_split_is_seeded_and_no_photo_or_class_is_on_two_sides(photos):
    for name in ("brick", "grass", "gravel"):
        shutil.copy(photos / "train/brick/0.png", photos / "val" / name / "again.png")
    splits = [draw_split(photos, SIZES, seed, quiet) for seed in (0, 0, 1, 2, 3)]
    assert splits[0] == splits[1]
    assert len({split.training.classes for split in splits}) > 1
    for split in splits:
        parts = list(vars(split).values())
        digests = [digest for part in parts for digest in part.digests]
        assert len(set(digests)) == len(digests)
        assert [len(part.paths) for part in parts[:3]] == [20, 20, 10]
        for part in parts[:3]:
            assert [path.parent.name for path in part.paths] == [
                part.classes[n] for n in part.labels
            ]
        assert {path.parent.name for path in split.unknown.paths}.isdisjoint(split.training.classes)


def test_the_papers_sizes_on_a_small_folder_name_the_way_out(photos, tmp_path):
    done = gpify("reproduce", photos, "-o", tmp_path / "out")
    assert (done.returncode, done.stdout) == (2, "")
    assert "3 classes in both train/ and val/, too few for 100 and 50" in done.stderr
    with pytest.raises(InputError, match="lower --flow-photos"):
        draw_split(photos, Sizes(2, 1, 4000, 1000), 0, quiet)


def test_the_published_figures_are_the_papers(shared):
    rows = [line.split("\t") for line in (shared / "gpify-paper.txt").read_text().splitlines()]
    cells = [cell for row in rows if len(row) > 3 for cell in row[1:] if "%" in cell]
    theirs = [float(cell.strip("<u>/%")) for cell in cells]
    ours = [
        figure
        for backbone in published.BACKBONES
        for score in published.SCORES
        for figure in published.scod(backbone, score)
    ]
    snapshots = ("misclassified", *(f"softmax over {level}%" for level in (90, 95, 99)))
    ours += [published.adversarial(b, name) for name in snapshots for b in published.BACKBONES]
    assert ours == theirs


def test_the_tables_hold_every_published_row_beside_a_measured_one(
    photos, tmp_path, browser, monkeypatch
):
    monkeypatch.setattr(paper_recipe, "EPOCHS", 5)
    training, out = TrainingOptions(True, epochs=3, batch=4), tmp_path / "out"
    reproduce_paper(photos, out, ["resnet34"], SIZES, training, size=32, budget=Budget(8, 64, 5))
    (found,) = json.loads((out / "protocol.json").read_text())["backbones"]
    assert list(found["scores"])[:19] == list(published.SCORES)
    assert all(0 <= row["measured"][2] <= 100 for row in found["scores"].values())
    assert found["attacked"] == round(10 * found["accuracy"]) > 0
    first = table(out / "protocol.csv")[2]
    assert (first["row"], first["published"]) == ("MSP", "79.89")
    assert float(first["measured"]) == found["scores"]["MSP"]["measured"][2]
    text = browser(out / "report.html").inner_text("body")
    assert f"{float(first['measured']):.2f} (79.89)" in text
    assert "Table 2. AUROC of adversarial detection" in text
