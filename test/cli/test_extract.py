import json

import numpy as np
import pytest
from programs import gpify
from recorder import record

from gpify_ros import InputError
from gpify_ros.data.dataset import recording_numbers, scan_dataset
from gpify_ros.data.extract import extract_photos
from gpify_ros.images.photos import find_photos, read_photo


def scenes(count, seed):
    blocks = np.random.default_rng(seed).integers(20, 236, (count, 6, 8, 3), np.uint8)
    return blocks.repeat(20, 1).repeat(20, 2)


def test_a_still_camera_gives_one_photo_until_something_small_appears(tmp_path):
    frames = scenes(1, 0) + np.random.default_rng(0).integers(-15, 16, (30, 120, 160, 3))
    frames[20:, 10:30, 10:30] = 255 - frames[20:, 10:30, 10:30]
    done = extract_photos(
        [record(tmp_path / "run", frames.astype(np.uint8))], tmp_path / "photos", label="Belt"
    )
    assert (done.written, done.skipped) == ({"belt": 2}, {"near-duplicates": 28})
    assert np.abs(read_photo(find_photos(tmp_path / "photos")[1]) - frames[20]).mean() < 6


def test_it_adds_to_a_folder_and_overwrites_nothing_even_from_a_twin_in_name_and_time(tmp_path):
    (home := tmp_path / "photos/Grass").mkdir(parents=True)
    monday = record(tmp_path / "monday/run", scenes(10, 0))
    tuesday = record(tmp_path / "tuesday/run", scenes(10, 1))
    extract_photos([monday], home.parent, label="grass", max_rate=5)
    (first := find_photos(home)[0]).write_bytes(b"retouched")
    done = extract_photos([monday, tmp_path / "nowhere", tuesday], home.parent, label="GRASS")
    assert (done.written, done.skipped) == ({"Grass": 15}, {"already there": 5})
    assert list(done.failed) == [str(tmp_path / "nowhere")]
    assert first.read_bytes() == b"retouched"
    renamed = monday.rename(tmp_path / "renamed")
    assert not extract_photos([renamed], home.parent, label="grass").written


@pytest.mark.parametrize(
    "label", ["../up", "/tmp/x", "..", ".hidden", "a\\b", "", "x" * 300, "a\nb"]
)
def test_a_label_cannot_steer_a_file_anywhere_else(tmp_path, label):
    with pytest.raises(InputError, match="cannot name a class's folder"):
        extract_photos([record(tmp_path / "run", scenes(1, 0))], tmp_path / "photos", label=label)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_train_holds_out_whole_recordings_or_else_blocks_of_time(tmp_path):
    for seed, label in enumerate(["grass", "grass", "mud"]):
        bag = record(tmp_path / f"run{seed}", scenes(10, seed))
        extract_photos([bag], tmp_path / "photos", label=label)
    numbers = recording_numbers(
        tmp_path / "photos", scan_dataset(tmp_path / "photos", print), False
    )
    assert numbers == [0] * 10 + [1] * 10 + [2, 2, 3, 3, 4, 4, 5, 5, 6, 6]


@pytest.mark.slow
def test_from_bags_through_extract_and_train_to_a_replay_of_another_bag(shared, tmp_path):
    def drive(name, folders, chosen, storage):
        frames, rows = [], ["start,end,label"]
        for folder in folders:
            start, label = len(frames) / 10, "unknown" if "unknown" in folder.parts else folder.name
            frames += map(read_photo, find_photos(folder)[chosen])
            rows.append(f"{start},{len(frames) / 10},{label}")
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
        return (
            record(tmp_path / name, frames, storage=storage),
            "--labels",
            tmp_path / f"{name}.csv",
        )

    task, photos, model = shared / "data/clothing", tmp_path / "photos", tmp_path / "model"
    classes = ("pants", "shoes", "t-shirt")
    known = [task / "train" / name for name in classes]
    extracted = gpify(
        "extract", *drive("first", known, slice(60), "sqlite3"), "-o", photos, "--json"
    )
    assert json.loads(extracted.stdout)["written"] == dict.fromkeys(classes, 60)
    gpify("extract", *drive("hats.bag", [task / "unknown/hat"], slice(15), "ros1"), "-o", photos)
    trained = json.loads(
        gpify("train", photos, "-o", model, "--backbone", "resnet18", "--json").stdout
    )
    assert (tuple(trained["classes"]), trained["evidence"]["unknown_photos"]) == (classes, 15)

    later = [*(task / "test" / name for name in classes), task / "unknown/hat"]
    arguments = (*drive("second", later, slice(-30, None), "mcap"), "--fail-above-risk", "0.05")
    done = gpify("replay", model, *arguments, "-o", tmp_path / "out", "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["frames"], summary["bad_images"]) == (0, 120, 0)
    assert summary["labels"]["known_accepted"] > 0.5
    assert summary["gate_seconds"]["open"] > 2
