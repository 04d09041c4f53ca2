import argparse
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data
from torchvision import transforms

from gpify_ros import InputError, Model, Status
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.images.preprocessing import CentreCrop, Preprocessing, crop_frame
from gpify_ros.training.checkpoints import Saved
from gpify_ros.training.class_names import name_outputs, read_class_names
from gpify_ros.training.import_classifier import build, load_classifier
from gpify_ros.training.train import NetworkSource, train_model

ASTRONAUT = Image.fromarray(data.astronaut())


def logits_of(classifier, picture):
    pixels, _ = crop_frame(np.asarray(picture), classifier.backbone.preprocessing)
    features = classifier.backbone(torch.tensor(pixels)[None])
    return classifier.head(features[:, -classifier.head.in_features :])[0]


@pytest.mark.slow
def test_an_imagenet_classifier_keeps_its_labels_and_accepts_only_classes_with_photos(
    shared, tmp_path
):
    grocery = shared / "data/grocery"
    known = {"banana": "Banana", "lemon": "Lemon", "granny_smith": "Granny-Smith"}
    folders = {name: grocery / "train" / home for name, home in known.items()}
    for name, home in folders.items():
        shutil.copytree(home, tmp_path / "photos" / name)
    train_model(tmp_path / "photos", tmp_path / "model", NetworkSource(classifier="resnet18"))
    model = Model.load(tmp_path / "model")
    model.set_threshold(0.0011)
    network = timm.create_model("resnet18", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    photos = [p for home in folders.values() for p in find_photos(grocery / "test" / home.name)[:8]]
    statuses = set()
    for photo in photos + find_photos(grocery / "test")[::60]:
        with torch.no_grad():
            softmax = network(transform(Image.open(photo))[None])[0].softmax(0)
        result = model(read_photo(photo))
        assert result.class_id == softmax.argmax()
        assert result.softmax_probability == pytest.approx(softmax.max().item(), abs=0.05)
        assert not result.accepted or result.label in known
        statuses.add((result.label in known, result.confidence >= model.threshold, result.status))
    assert statuses >= {(True, True, Status.ACCEPTED), (False, True, Status.UNTRAINED_CLASS)}
    assert (len(model.classes), model.classes[954], model.classes[0]) == (1000, "banana", "tench")


@given(
    st.tuples(st.integers(40, 300), st.integers(40, 300)),
    st.integers(32, 48),
    st.booleans(),
    st.sampled_from(["bilinear", "bicubic"]),
)
def test_the_crop_is_torchvisions_and_the_roi_says_where_it_lies(size, scaled, squash, filter):
    picture = ASTRONAUT.resize(size)
    crop = CentreCrop(scaled=scaled, squash=squash, filter=filter)
    settings = Preprocessing(crop=crop, size=32, mean=(0, 0, 0), std=(1, 1, 1))
    pixels, roi = crop_frame(np.asarray(picture), settings)
    resize = transforms.Resize([scaled] * (1 + squash), transforms.InterpolationMode(filter))
    expected = np.asarray(transforms.CenterCrop(32)(resize(picture)))
    assert np.abs(pixels.astype(int) - expected).max() <= 2
    sides = np.array(size if squash else [min(size)] * 2) * 32 / scaled
    assert np.abs([roi.width, roi.height] - sides).max() <= 2 + max(size) / scaled
    assert abs(2 * roi.x_offset + roi.width - size[0]) <= 2 + max(size) / scaled


def test_a_very_wide_frame_is_cropped_in_little_memory():
    crop = CentreCrop(scaled=256, filter="bicubic")
    settings = Preprocessing(crop=crop, size=224, mean=(0, 0, 0), std=(1, 1, 1))
    pixels, roi = crop_frame(np.zeros((1, 10**6, 3), np.uint8), settings)
    assert (pixels.shape, roi.height) == ((224, 224, 3), 1)
    assert abs(roi.x_offset - 10**6 / 2) <= 2


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_a_torchvision_checkpoint_gives_torchvisions_logits(tmp_path, name):
    network = torchvision.models.get_model(name, num_classes=4)
    with torch.no_grad():
        network(torch.randn(4, 3, 64, 64))  # Gives the batch norms statistics.
    wrapped = {f"module.{key}": value for key, value in network.eval().state_dict().items()}
    saved = {"model": wrapped, "epoch": 3, "class_to_idx": {"d": 3, "a": 1, "b": 0, "c": 2}}
    torch.save(saved, tmp_path / "best.pth")
    found = load_classifier(f"torchvision:{name}", tmp_path / "best.pth", None, False)
    preset = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    expected = network(preset(ASTRONAUT)[None])[0]
    torch.testing.assert_close(logits_of(found, ASTRONAUT), expected, atol=0.01, rtol=0.01)
    assert found.names == ["b", "a", "c", "d"]


def test_timms_checkpoints_and_folders_name_their_architecture_and_preprocessing(tmp_path):
    network = timm.create_model("vit_tiny_patch16_224", num_classes=3, img_size=64).eval()
    config = {"input_size": (3, 64, 64), "mean": (0.1, 0.2, 0.3), "crop_pct": 0.8}
    saved = {"arch": "vit_tiny_patch16_224", "version": 2, "args": argparse.Namespace(**config)}
    torch.save(saved | {"state_dict": network.state_dict()}, tmp_path / "last.pth.tar")
    safetensors.torch.save_file(network.state_dict(), tmp_path / "model.safetensors")
    described = {"architecture": saved["arch"], "pretrained_cfg": config, "label_names": [*"xyz"]}
    (tmp_path / "config.json").write_text(json.dumps(described))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(config, model=network))
    expected = network(transform(ASTRONAUT)[None])[0]
    for source, names in ((tmp_path / "last.pth.tar", None), (tmp_path, [*"xyz"])):
        found = load_classifier(str(source), None, None, False)
        torch.testing.assert_close(logits_of(found, ASTRONAUT), expected, atol=0.01, rtol=0.01)
        assert found.names == names


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_code_in_a_checkpoint_is_refused_and_never_runs(tmp_path):
    torch.save({"state_dict": Trap(str(tmp_path / "ran"))}, tmp_path / "bad.pt")
    with pytest.raises(InputError, match=r"bad\.pt"):
        load_classifier("resnet18", tmp_path / "bad.pt", None, False)
    assert not (tmp_path / "ran").exists()


def test_weights_that_would_give_other_logits_are_refused(tmp_path):
    state = timm.create_model("resnet10t", num_classes=3).state_dict()
    torch.save(state, bare := tmp_path / "bare.pt")
    with pytest.raises(InputError, match="does not name its architecture"):
        load_classifier(str(bare), None, None, False)
    with pytest.raises(InputError, match="do not fit resnet18"):
        load_classifier("resnet18", bare, None, False)
    saved = {"arch": "resnet10t", "version": 2, "args": argparse.Namespace(gp="max")}
    torch.save(saved | {"state_dict": state}, tmp_path / "max.pt")
    with pytest.raises(InputError, match="standard backbone"):
        load_classifier(str(tmp_path / "max.pt"), None, None, False)
    with pytest.raises(InputError, match="has no head"):
        load_classifier("vit_small_patch14_dinov2", None, None, False)


def test_folders_find_their_outputs():
    assert name_outputs(3, None, ["b", "10", "2"]) == ("10", "2", "b")
    assert name_outputs(3, None, ["2", "0"]) == ("0", "1", "2")
    assert name_outputs(3, ["Red Apple", "pear", "pear"], ["red_apple"])[:2] == (
        "red_apple",
        "pear 1",
    )
    assert name_outputs(1000, None, ["n07753592", "n01440764"])[953:955] == (
        "n07753275",
        "n07753592",
    )
    assert len(set(name_outputs(1000, None, ["banana", "lemon"]))) == 1000


@pytest.mark.parametrize(
    ("names", "folders", "message"),
    [
        (None, ["a", "b"], "no class called a; b"),
        (["a", "b"], ["a", "b"], "2 class names for the classifier's 3 outputs"),
        (["a", "b", "c"], ["A", "a"], "are one class"),
    ],
)
def test_folders_that_match_no_single_output_are_named(names, folders, message):
    with pytest.raises(InputError, match=message):
        name_outputs(3, names, folders)


def test_a_list_of_names_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffcafé \r\nb\r\n\r\n".encode())
    assert read_class_names(tmp_path / "names.txt") == ["café", "b"]


@pytest.mark.parametrize(
    "entry",
    [{"crop_mode": "Squash"}, {"crop_pct": "n/a"}, {"input_size": [3, 64, 96]}, {"std": [1, 0, 1]}],
)
def test_mistyped_preprocessing_is_named(entry):
    with pytest.raises(InputError, match=next(iter(entry))):
        build("resnet18", Saved({}, data_config=entry), None, False)
