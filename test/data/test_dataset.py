"""Photo folders as people keep them."""

import os
import resource
import shutil
import struct
import subprocess
import sys
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

from gpify_ros import InputError
from gpify_ros.data.dataset import scan_dataset, scan_known, with_own_unknowns
from gpify_ros.decision import is_reserved
from gpify_ros.images.photos import read_photo


def quiet(stage, share):
    pass


def turned(picture, path):
    exif = Image.Exif()
    exif[0x0112] = 8
    picture.rotate(-90, expand=True).save(path, exif=exif)


def linked(picture, path):
    picture.save(target := path.parents[2] / f"{path.parent.name}.png")
    path.symlink_to(target)


def sixteen_bits(picture, path):
    Image.fromarray(np.asarray(picture.convert("L")) * np.uint16(257)).save(path)


WAYS = [
    ("0 final (2).PNG", lambda picture, path: picture.convert("LA").save(path)),
    ("1/深い/フォルダ/写真.WebP", lambda picture, path: picture.save(path, lossless=True)),
    ("2.Bmp", lambda picture, path: picture.convert("L").save(path)),
    ("3.TIFF", lambda picture, path: picture.convert("CMYK").save(path)),
    ("4.png", turned),
    ("5.png", linked),
    ("6.tif", sixteen_bits),
    ("7.jpg", lambda picture, path: picture.convert("RGBA").save(path, "png")),
]


def test_a_messy_folder_gives_the_photos_of_a_clean_one(ground_photos, tmp_path):
    clean = []
    for name in ("brick", "grass", "gravel"):
        home = tmp_path / "photos" / name
        for index, (file, save) in enumerate(WAYS):
            (home / file).parent.mkdir(parents=True, exist_ok=True)
            save(Image.open(ground_photos / name / f"{index}.png"), home / file)
            clean.append(read_photo(ground_photos / name / f"{index}.png"))
        for litter in (".DS_Store", "Thumbs.db", "._4.png", "notes.txt", "../.DS_Store"):
            (home / litter).write_bytes(b"\0\5\x16\7")
    for litter in ("__MACOSX", "lost+found", ".ipynb_checkpoints"):
        shutil.copytree(ground_photos / "brick", tmp_path / "photos" / litter)
    dataset = scan_dataset(tmp_path / "photos", quiet)
    assert (dataset.classes, dataset.photos_per_class) == (("brick", "grass", "gravel"), (8, 8, 8))
    np.testing.assert_array_equal([read_photo(path) for path in dataset.paths], clean)


def test_a_class_name_from_macos_is_the_one_that_a_keyboard_types(few_photos):
    (few_photos / "brick").rename(few_photos / unicodedata.normalize("NFD", "pavé"))
    classes = scan_dataset(few_photos, quiet).classes
    assert classes == ("grass", "gravel", "pavé")
    assert scan_known(few_photos, classes, quiet).photos_per_class == (6, 6, 6)


@pytest.mark.parametrize(
    "names", [("train", "val"), ("Training", "Test"), ("train",), ("val", "test")]
)
def test_splits_are_not_taken_for_classes(few_photos, tmp_path, names):
    for split in names:
        shutil.copytree(few_photos, tmp_path / "splits" / split)
    with pytest.raises(InputError, match=f"splits, not classes.*{names[0]}$"):
        scan_dataset(tmp_path / "splits", quiet)


def test_a_train_among_other_vehicles_is_a_class(few_photos):
    (few_photos / "train").mkdir()
    (few_photos / "brick").rename(few_photos / "train/monday")
    assert scan_dataset(few_photos, quiet).classes == ("grass", "gravel", "train")


def test_every_unreadable_photo_is_named_in_one_run(few_photos, caplog):
    broken = [few_photos / "brick" / f"broken {index}.jpg" for index in range(8)]
    for path in broken[:6]:
        path.write_text("<html>Not found</html>")
    broken[6].symlink_to("nowhere")
    os.mkfifo(broken[7])
    with pytest.raises(InputError) as refusal:
        scan_dataset(few_photos, quiet)
    assert all(str(path) in f"{refusal.value} {caplog.text}" for path in broken)


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_a_decompression_bomb_is_refused_under_a_memory_cap(few_photos, side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    bomb = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**7)))
    (few_photos / "brick/bomb.png").write_bytes(bomb + chunk(b"IEND", b""))
    code = "from gpify_ros.data.dataset import *; scan_dataset(Path('photos'), lambda *_: None)"
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=few_photos.parent,
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (300 * 2**20,) * 2),
    )
    problem = done.stderr.splitlines()[-1]
    assert "bomb.png" in problem
    assert "limit of" in problem


@pytest.mark.parametrize(
    "name",
    [
        "unknown",
        "Unknown",
        "_unknown",
        "UNKNOWNS",
        "unknown objects",
        "unknown-metal",
        "GroundUnknown",
    ],
)
def test_a_folder_of_unknown_things_is_no_class(few_photos, name):
    (few_photos / "gravel").rename(few_photos / name)
    assert scan_dataset(few_photos, quiet).classes == ("brick", "grass")
    assert with_own_unknowns(few_photos, []) == [few_photos / name]


@pytest.mark.parametrize(
    "name", ["Unlabeled", "_unlabelled", "no_label", "untagged", "Not labeled (2)", "unsorted"]
)
def test_a_folder_of_untagged_frames_is_neither_a_class_nor_unknown(few_photos, name, caplog):
    (few_photos / "gravel").rename(few_photos / name)
    assert scan_dataset(few_photos, quiet).classes == ("brick", "grass")
    assert with_own_unknowns(few_photos, []) == []
    assert name in caplog.text


@pytest.mark.parametrize(
    "name", ["unsorted waste", "unlabeled_bottle", "wood", "food", "empty", "other", "label", "7"]
)
def test_real_classes_keep_their_names(name):
    assert not is_reserved(name)


def test_untagged_frames_inside_a_class_are_left_out(few_photos, caplog):
    (few_photos / "gravel").rename(few_photos / "grass/unlabeled")
    assert scan_dataset(few_photos, quiet).photos_per_class == (6, 6)
    assert "grass/unlabeled" in caplog.text
