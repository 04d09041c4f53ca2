import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from programs import GPIFY, contents, gpify

from gpify_ros import InputError
from gpify_ros.data.dataset import recording_numbers, scan_dataset
from gpify_ros.training.train import NetworkSource, train_model

QUICK = ("--backbone", "resnet18")


def remove(*paths):
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda photos: remove(*photos.iterdir()), "photos is empty"),
        (lambda photos: remove(*photos.glob("gra*")), "only one class, brick"),
        (lambda photos: remove(*photos.glob("grass/[0-3].png")), "grass has 2"),
        (lambda photos: (photos / "grass/broken.jpg").write_text("not a photo"), "broken.jpg"),
    ],
)
def test_bad_photos_give_one_line_and_leave_the_earlier_model(
    few_photos, folder_copy, spoil, message
):
    before = contents(folder_copy)
    spoil(few_photos)
    done = gpify("train", few_photos, "-o", folder_copy, *QUICK)
    (problem,) = [line for line in done.stderr.splitlines() if not line.endswith("%")]
    assert (done.returncode, done.stdout) == (2, "")
    assert message in problem
    assert contents(folder_copy) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_train_leaves_the_earlier_model(ground_photos, folder_copy, stop):
    before = contents(folder_copy)
    command = [GPIFY, "train", ground_photos, "-o", folder_copy, "--seed", "1", *QUICK]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as train:
        next(line for line in train.stderr if line.startswith("Looking at photos"))
        train.send_signal(stop)
        rest = train.stderr.read()
    if stop != signal.SIGKILL:
        assert train.returncode == 130
        assert "interrupted" in rest
        assert "Traceback" not in rest
    assert contents(folder_copy) == before
    assert list(folder_copy.parent.iterdir()) == [folder_copy]


def test_the_same_seed_gives_the_same_model_and_a_plain_summary(
    ground_photos, ground_folder, tmp_path
):
    done = gpify("train", ground_photos, "-o", tmp_path / "again", *QUICK)
    assert contents(tmp_path / "again") == contents(ground_folder)
    starts = [line.partition(":")[0] for line in done.stdout.splitlines()]
    assert starts[1:4] == ["Accuracy", "Accepts", "Error among accepted frames"]
    assert "% of unknown" not in done.stdout
    assert "NONE were tested" in done.stdout
    assert "look-alikes" in done.stdout


def test_a_handful_of_photos_gives_a_model_that_accepts_nothing_and_says_so(few_photos, tmp_path):
    done = gpify("train", few_photos, "-o", tmp_path / "model", "--json", *QUICK)
    assert json.loads(done.stdout)["threshold"] == 2.0
    assert "Accepts: NOTHING" in gpify("info", tmp_path / "model").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": NetworkSource("resnet_none")}, "no backbone"),
        ({"source": NetworkSource("resnet18.no_such_tag")}, "no_such_tag"),
        ({"unknown": [Path("nowhere")]}, "nowhere does not exist"),
    ],
)
def test_bad_settings_are_named(few_photos, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train_model(few_photos, tmp_path / "model", **options)


def test_a_file_that_is_not_weights_is_named(few_photos, tmp_path):
    with pytest.raises(InputError, match=r"0\.png does not hold weights"):
        train_model(
            few_photos, tmp_path / "model", NetworkSource(weights=few_photos / "brick/0.png")
        )


def test_a_copy_of_a_photo_counts_once_and_cannot_be_in_two_classes(few_photos):
    shutil.copy(few_photos / "brick/0.png", few_photos / "brick/copy.png")
    assert scan_dataset(few_photos, print).photos_per_class == (6, 6, 6)
    shutil.copy(few_photos / "brick/0.png", few_photos / "grass/copy.png")
    with pytest.raises(InputError, match=r"brick/0\.png and .*grass/copy\.png"):
        scan_dataset(few_photos, print)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--epochs", "3"], "give --finetune or --from-scratch too"),
        (["--classifier", "resnet18", "--finetune"], "do not go together"),
        (["--from-scratch"], "give --backbone too"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, message):
    done = gpify("train", "photos", "-o", "model", *options)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_a_model_is_not_written_among_the_classes(few_photos):
    with pytest.raises(InputError, match="would become a class"):
        train_model(few_photos, few_photos / "model")


def test_the_papers_recipe_says_when_it_has_collapsed(few_photos, tmp_path):
    done = gpify("train", few_photos, "-o", tmp_path / "model", "--recipe", "paper", *QUICK)
    assert "The flow has COLLAPSED" in done.stdout
    assert "paper with the optimised reference" in gpify("info", tmp_path / "model").stdout


def test_a_subfolder_is_a_recording_in_whichever_class(few_photos):
    with pytest.raises(InputError, match="has no recordings"):
        recording_numbers(few_photos, scan_dataset(few_photos, print), True)
    for photo in sorted(few_photos.glob("gra*/*")):
        (home := photo.parent / f"day{int(photo.stem) // 3}").mkdir(exist_ok=True)
        photo.rename(home / photo.name)
    numbers = recording_numbers(few_photos, scan_dataset(few_photos, print), True)
    assert numbers == [0] * 6 + [1, 1, 1, 2, 2, 2] * 2
