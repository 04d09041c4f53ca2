"""Classifiers as training frameworks save them."""

import json
from argparse import Namespace

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from skimage import data
from torch import nn
from torchvision import transforms

from gpify_ros import InputError
from gpify_ros.training.train import NetworkSource, train_model

PICTURE = Image.fromarray(data.astronaut()).resize((80, 80))
FOLDERS = ("Bin3", "bin10", "bin2")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LEVELS = (0.3, 0.5, 0.7), (0.4, 0.1, 0.2)
SHUFFLENET = "shufflenet_v2_x0_5"


def settled(network):
    """With batch statistics, so that its answers depend on the picture."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network(torch.randn(4, 3, 64, 64, generator=torch.Generator().manual_seed(0)))
    return network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def resnet():
    return settled(timm.create_model("test_resnet", num_classes=3))


@pytest.fixture(scope="module")
def shufflenet():
    return settled(torchvision.models.get_model(SHUFFLENET, num_classes=3))


@pytest.fixture
def kept(tmp_path):
    def opened(checkpoint, name="test_resnet", size=None):
        torch.save(checkpoint, path := tmp_path / "last.ckpt")
        source = NetworkSource(
            classifier=name or str(path), weights=path if name else None, size=size
        )
        return source.open(FOLDERS, 0, True)

    return opened


def assert_same_answer(found, network, scaled, size, levels, filter="bilinear"):
    backbone, head, _ = found
    crop = backbone.preprocessing.crop
    assert (crop.scaled, backbone.preprocessing.size, crop.filter) == (scaled, size, filter)
    pixels = np.array(PICTURE.resize((size, size)))
    expected = network(transforms.Normalize(*levels)(transforms.ToTensor()(pixels))[None])
    logits = head(backbone(torch.tensor(pixels)[None]))
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)


def assert_is_the_resnet(found, resnet, levels=None):
    config = resnet.pretrained_cfg
    levels = levels or (config["mean"], config["std"])
    assert_same_answer(found, resnet, 168, 160, levels)


def under(prefix, network, change=0):
    return {prefix + key: value + change for key, value in network.state_dict().items()}


@pytest.mark.parametrize(
    "save",
    [
        lambda n: {"state_dict": under("net._orig_mod.module.encoder.", n)},
        lambda n: under("ema.module.", n) | {"ema.n_averaged": torch.tensor(7)},
        lambda n: under("model_ema.module.", n, 1) | under("model.", n),
        lambda n: under("model.", n) | under("compiled._orig_mod.", n),
        lambda n: {"state": {"weights": under("", n), "optimizer": {0: {"m": torch.ones(2)}}}},
        lambda n: {k.replace("layer1.", "layer1.module."): v for k, v in under("", n).items()},
        lambda n: {"model": under("", n), "hyper_parameters": {"std": 0.02}},
        lambda n: under("model.", n) | {"criterion.weight": torch.ones(3)},
        lambda n: under("", n) | {"ce.weight": torch.ones(3), "val_f1.fn": torch.ones(3).long()},
        lambda n: (
            under("0.", n) | {"train_acc.confmat": torch.eye(3), "aux_head.bias": torch.ones(3)}
        ),
    ],
)
def test_the_network_is_found_in_any_wrapper_and_among_training_state(save, resnet, kept):
    assert_is_the_resnet(kept(save(resnet)), resnet)


@pytest.mark.parametrize(
    ("names", "scale"), [(("mean", "std"), 1), (("norm.pixel_mean", "norm.pixel_std"), 255)]
)
def test_a_wrappers_normalisation_is_kept(names, scale, resnet, kept):
    buffers = dict(zip(names, scale * torch.tensor(LEVELS).view(2, 1, 3, 1, 1), strict=True))
    assert_is_the_resnet(kept({"state_dict": under("net.", resnet) | buffers}), resnet, LEVELS)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda n: {"temperature": torch.tensor(2.0)}, "hold temperature"),
        (lambda n: {"head.weight": torch.ones(3, 3)}, "hold head.weight"),
        (lambda n: {"scale.weight": torch.ones(3)}, "hold scale.weight"),
        (lambda n: {"mean": torch.ones(3)}, "hold mean"),
        (lambda n: {"model.layer1.7.conv1.weight": torch.ones(3)}, "differ in layer1.7"),
        (lambda n: under("second.", n, 1), "more than one network"),
    ],
)
def test_tensors_that_may_change_the_answer_are_refused(extra, message, resnet, kept):
    with pytest.raises(InputError, match=message):
        kept(under("model.", resnet) | extra(resnet))


@pytest.mark.parametrize("name", [None, f"torchvision:{SHUFFLENET}"])
@pytest.mark.parametrize(
    ("entries", "scaled", "filter"),
    [
        ({"arch": SHUFFLENET, "resolution": 64, "classes": FOLDERS}, 64, "bilinear"),
        ({"arch": SHUFFLENET, "resolution": 64, "best_acc1": torch.ones(())}, 256, "bilinear"),
        (
            {
                "args": Namespace(
                    model=SHUFFLENET, val_crop_size=64, val_resize_size=93, interpolation="bicubic"
                )
            },
            93,
            "bicubic",
        ),
    ],
)
def test_a_torchvision_scripts_crop_is_kept(name, entries, scaled, filter, shufflenet, kept):
    found = kept(entries | {"state_dict": shufflenet.state_dict()}, name)
    assert_same_answer(found, shufflenet, scaled, 64, IMAGENET, filter)


@pytest.mark.parametrize("key", ["hyper_parameters", "args"])
def test_stored_settings_hold_for_torchvision_too(key, shufflenet, kept):
    settings = {"image_size": [70, 70], "mean": LEVELS[0], "std": LEVELS[1]}
    found = kept({key: settings, "model": shufflenet.state_dict()}, f"torchvision:{SHUFFLENET}")
    assert_same_answer(found, shufflenet, 80, 70, LEVELS)


@pytest.mark.parametrize(
    ("tag", "entries", "transformed"),
    [(".IMAGENET1K_V1", {}, True), (".NONE", {}, False), ("", {"transform_input": True}, True)],
)
def test_googlenet_keeps_its_input_transform_and_needs_no_auxiliary_heads(
    tag, entries, transformed, kept
):
    options = {"aux_logits": False, "init_weights": False, "transform_input": transformed}
    network = settled(torchvision.models.googlenet(num_classes=3, **options))
    found = kept(entries | {"model": network.state_dict()}, f"torchvision:googlenet{tag}", 64)
    assert_same_answer(found, network, 73, 64, IMAGENET)


def test_a_network_that_asks_for_its_layers_versions_loads(kept):
    network = settled(torchvision.models.mnasnet0_5(num_classes=3))
    found = kept(under("module.", network), "torchvision:mnasnet0_5", 64)
    assert_same_answer(found, network, 73, 64, IMAGENET)


def from_timm(network, **arguments):
    entries = {"arch": "test_resnet", "version": 2, "args": Namespace(**arguments)}
    return entries | {"state_dict": network.state_dict()}


def test_folders_are_numbered_as_the_training_script_numbered_them(resnet, kept):
    assert kept(from_timm(resnet, dataset=""))[2] == ("bin2", "Bin3", "bin10")
    assert kept(from_timm(resnet, dataset="torch/image_folder"))[2] == FOLDERS
    assert kept(resnet.state_dict())[2] == FOLDERS


@pytest.mark.parametrize(
    ("arguments", "name", "message"),
    [
        ({"class_map": "classes.txt"}, None, "--class-names"),
        ({"crop_pct": 1.15}, None, "crop_pct"),
        ({"multi_label": True}, None, "multi-label"),
        ({}, "resnet10t", "test_resnet's, not resnet10t's"),
    ],
)
def test_a_checkpoint_that_cannot_be_repeated_is_refused(arguments, name, message, resnet, kept):
    with pytest.raises(InputError, match=message):
        kept(from_timm(resnet, **arguments), name)


@pytest.mark.parametrize("name", ["googlenet", "inception_v3"])
def test_an_unknown_input_transform_is_asked_for(name, resnet, kept):
    with pytest.raises(InputError, match=rf"transform_input.*{name}\.NONE"):
        kept(resnet.state_dict(), f"torchvision:{name}")


def test_a_transformers_folder_is_named(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit"}))
    with pytest.raises(InputError, match=r"transformers model.*GPify\.fit"):
        NetworkSource(classifier=str(tmp_path)).open(FOLDERS, 0, True)


def test_no_model_is_written_with_swapped_names(tmp_path):
    network = timm.create_model("test_resnet", num_classes=2).eval().requires_grad_(False)
    pictures = np.random.default_rng(0).integers(0, 20, (2, 6, 64, 64, 3), np.uint8)
    pictures[1] += 230
    for (label, number), _ in np.ndenumerate(pictures[..., 0, 0, 0]):
        (folder := tmp_path / "photos" / "ab"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pictures[label, number]).save(folder / f"{number}.png")
    images = torch.tensor(pictures).flatten(0, 1).permute(0, 3, 1, 2) / 255
    features = network.forward_head(network.forward_features(images), pre_logits=True)
    centres = features.view(2, 6, -1).mean(1).flip(0)
    network.fc.load_state_dict({"weight": centres, "bias": centres.square().sum(1) / -2})
    torch.save(from_timm(network, img_size=64, mean=[0], std=[1]), tmp_path / "last.pth")
    with pytest.raises(InputError, match="takes a for b; b for a"):
        train_model(
            tmp_path / "photos",
            tmp_path / "model",
            NetworkSource(classifier=str(tmp_path / "last.pth")),
        )
    assert not (tmp_path / "model").exists()
