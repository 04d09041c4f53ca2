import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image
from programs import contents, gpify
from skimage import data

from gpify_ros import InputError
from gpify_ros.confidence.examples import FeatureBank
from gpify_ros.data.dataset import photo_name, scan_known
from gpify_ros.demo import BORDER, GROUND
from gpify_ros.model.scenes import scene_numbers
from gpify_ros.model.store import read_model, write_model
from gpify_ros.training.calibrate import calibrate_model

STRANGERS = ("astronaut", "camera", "cat", "clock", "coffee", "coins", "page", "rocket", "text")


def views(name, count, random, left=0):
    """Pieces of a photograph, each at its own place, distance and angle."""
    whole = Image.fromarray(getattr(data, name)()[:, left:]).convert("L")
    for _ in range(count):
        width = int(random.integers(100, 170))
        x, y = (int(random.integers(side - width)) for side in whole.size)
        piece = whole.crop((x, y, x + width, y + width * 3 // 4)).resize((320, 240))
        yield piece.transpose(int(random.choice([0, 1, 3])))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Ground that training never saw, and other things."""
    folder, random = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    for name in (*GROUND, *STRANGERS):
        (home := folder / ("known" if name in GROUND else "unknown") / name).mkdir(parents=True)
        for index, view in enumerate(
            views(name, *((40, random, BORDER) if name in GROUND else (4, random)))
        ):
            view.save(home / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def calibrated(ground_folder, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    arguments = (scenes / "known", "--unknown", scenes / "unknown", "--max-risk", 0.2, "--json")
    return folder, gpify("calibrate", ground_folder, *arguments, "-o", folder)


def test_calibrating_changes_only_the_threshold_and_its_evidence(ground_folder, calibrated):
    folder, done = calibrated
    assert done.returncode == 0, done.stderr
    before, after = read_model(ground_folder), read_model(folder)
    assert after.parts == before.parts
    assert json.loads(done.stdout)["model_id"] == after.model_id != before.model_id
    evidence = after.manifest.evidence
    assert (evidence.guarantee, evidence.risk) == (0.9, 0)
    assert 20 < evidence.unknown_photos <= 36
    assert evidence.known_accepted > 0.9


def test_training_does_not_replace_a_calibrated_model(calibrated, few_photos):
    before = contents(calibrated[0])
    done = gpify("train", few_photos, "-o", calibrated[0])
    assert (done.returncode, contents(calibrated[0])) == (2, before)
    assert "holds a calibrated model" in done.stderr


def test_without_unknowns_it_never_lowers_the_threshold_and_says_what_it_covers(
    folder_copy, calibrated, scenes, tmp_path
):
    stored, higher = read_model(folder_copy), 0.96875
    assert read_model(calibrated[0]).manifest.threshold < higher, "These photos allow a lower one."
    write_model(folder_copy, stored.manifest.model_copy(update={"threshold": higher}), stored.parts)
    done = gpify(
        "calibrate", folder_copy, scenes / "known", "-o", tmp_path / "m", "--max-risk", 0.4
    )
    assert "known classes only" in done.stdout
    assert higher <= read_model(tmp_path / "m").manifest.threshold <= 1


def test_the_order_of_the_files_shows_a_video_that_moves_fast():
    """Frames of a scene differ as much as training photos do, and scenes differ more."""
    random = torch.Generator().manual_seed(0)
    trained = 1 + 0.1 * torch.randn(50, 64, generator=random)
    bank = FeatureBank(trained, trained, torch.zeros(50), trained[0])
    places = 1 + 0.3 * torch.randn(8, 1, 64, generator=random)
    frames = (places + 0.1 * torch.randn(8, 10, 64, generator=random)).flatten(0, 1)
    given = [Path(f"known/grass/{n}.png") for n in range(80)], [Path("known")], np.zeros(80)
    assert len(set(scene_numbers(*given, frames, bank))) <= 8
    unrelated = 1 + 0.3 * torch.randn(80, 64, generator=random)
    assert len(set(scene_numbers(*given, unrelated, bank))) == 80


def test_frames_of_a_few_scenes_give_no_guarantee_and_no_model(ground_folder, site, tmp_path):
    arguments = (site / "known", "--unknown", site / "unknown", "-o", tmp_path / "model")
    done = gpify("calibrate", ground_folder, *arguments)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "it takes at least 100 known scenes" in done.stderr


@pytest.mark.parametrize(
    "name",
    [
        lambda n: f"run{n // 5}/{n}.png",
        lambda n: photo_name("bag", 1000 * n + 60_000 * (n // 5), "a"),
        lambda n: f"run{n // 5}_{n:04}.png",
    ],
    ids=["subfolders", "extracted", "numbered"],
)
def test_names_show_scenes_that_pixels_do_not(ground_folder, scenes, tmp_path, name):
    for number in range(10):
        (path := tmp_path / "known/gravel" / name(number)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(scenes / f"known/gravel/{number}.png", path)
    with pytest.raises(InputError, match=r"There are [12] known scenes"):
        calibrate_model(ground_folder, tmp_path / "known", [], tmp_path / "model")


def test_the_classes_and_photos_to_blame_are_named(ground_folder, scenes, tmp_path):
    shutil.copytree(scenes / "known/grass", tmp_path / "known/gravel")
    with pytest.raises(InputError, match=r"takes gravel for grass .*known/gravel/\d+\.png"):
        calibrate_model(ground_folder, tmp_path / "known", [], tmp_path / "model")


@pytest.mark.parametrize("older", [False, True], ids=["by fingerprint", "by features"])
def test_training_photos_are_known_again_after_they_were_saved_anew(
    folder_copy, few_photos, scenes, tmp_path, older
):
    for photo in few_photos.glob("*/*.png"):
        Image.open(photo).resize((400, 300)).save(photo.with_suffix(".jpg"), quality=90)
        photo.unlink()
    stored = read_model(folder_copy)
    if older:
        digests = {"digests": safetensors.numpy.load(stored.parts["photos"])["digests"]}
        stored = replace(stored, parts=stored.parts | {"photos": safetensors.numpy.save(digests)})
        write_model(folder_copy, stored.manifest, stored.parts)
    else:
        copies, new = (scan_known(each, GROUND, print) for each in (few_photos, scenes / "known"))
        assert (stored.trained_on(copies).all(), stored.trained_on(new).any()) == (True, False)
    with pytest.raises(InputError, match="was trained on"):
        calibrate_model(folder_copy, few_photos, [], tmp_path / "m")


def test_a_folder_that_is_not_a_class_is_named(ground_folder, site, tmp_path):
    with pytest.raises(InputError, match="cat is not one of the model's classes"):
        calibrate_model(ground_folder, site / "unknown", [], tmp_path)


def test_training_photos_and_the_models_own_folder_are_refused(
    folder_copy, few_photos, site, tmp_path
):
    with pytest.raises(InputError, match="was trained on"):
        calibrate_model(folder_copy, few_photos, [], tmp_path / "m")
    with pytest.raises(InputError, match="lose the threshold"):
        calibrate_model(folder_copy, site / "known", [], folder_copy)
