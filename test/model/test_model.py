import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from scipy.special import expit
from skimage import data

from gpify_ros import InputError, Model, Status
from gpify_ros.confidence.scorer import Scores
from gpify_ros.data.dataset import scan_dataset
from gpify_ros.decision import DecisionRule, Roi, highest_accepting_threshold
from gpify_ros.images.preprocessing import (
    ImageBatch,
    Preprocessing,
    resize_on_device,
    resize_square,
)
from gpify_ros.model.backbone import empty_backbone, new_backbone
from gpify_ros.model.store import read_model
from gpify_ros.runtimes.devices import choose_device
from gpify_ros.training.features import least_contrasts


def decided(confidence, softmax, pr, threshold=0.8, class_id=0, contrast=50):
    rule = DecisionRule.for_classes([9, 0, 9], ["grass", "mud", "unknown"], [4] * 3, threshold)
    values = class_id, confidence, softmax, pr
    return rule.decide(
        dict(zip(Scores._fields, map(np.atleast_1d, values), strict=False)), contrast
    )


def test_known_ground_is_accepted_and_nothing_else(ground_model, drive):
    judged = [(step, ground_model(step.frame)) for step in drive]
    assert all(result.label == step.scene for step, result in judged if result.accepted)
    assert np.mean([result.accepted for step, result in judged if step.known]) > 0.5


def test_a_result_follows_from_its_published_parts(ground_model, drive):
    slope, intercept = ground_model.scorer.pr_slope.item(), ground_model.scorer.pr_intercept.item()
    for step in drive[::4]:
        result = ground_model(step.frame)
        pr = expit(slope * result.log_likelihood + intercept)
        assert result.in_distribution_probability == pytest.approx(pr, abs=1e-4)
        expected = (result.softmax_probability - 1 / 3) * pr + 1 / 3
        assert result.confidence == pytest.approx(expected, abs=1e-4)
        assert result.class_confidences[result.class_id] == pytest.approx(result.confidence)
        assert sum(result.class_confidences) == pytest.approx(1, abs=1e-5)
        assert result.accepted == (result.confidence >= result.threshold)
        assert result.threshold == np.float32(result.threshold)
        assert result.roi == Roi(height=240, width=320)


@pytest.mark.parametrize(
    ("confidence", "softmax", "pr", "status"),
    [
        (0.8, 0.9, 0.9, Status.ACCEPTED),
        (0.5, 0.7, 0.5, Status.AMBIGUOUS),
        (0.5, 0.7, 0.49, Status.UNFAMILIAR),
        (0.79, 0.8, 0.99, Status.UNFAMILIAR),
        (np.nan, np.nan, np.nan, Status.INFERENCE_ERROR),
    ],
)
def test_status_says_why(confidence, softmax, pr, status):
    assert decided(confidence, softmax, pr) == status


@pytest.mark.parametrize("confidence", [0.4, 0.99])
@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({"contrast": 3.9}, Status.BLANK),
        ({"class_id": 1}, Status.UNTRAINED_CLASS),
        ({"class_id": 2}, Status.UNKNOWN_CLASS),
    ],
)
def test_some_causes_decline_a_frame_at_any_threshold(confidence, given, status):
    assert decided(confidence, 0.99, 0.99, **given) == status
    assert highest_accepting_threshold(np.array([confidence]), np.array([status])) == 0


def test_a_threshold_that_accepts_nothing_is_named_as_the_cause():
    assert decided(0.995, 0.999, 0.996, threshold=2.0) == Status.ACCEPTS_NOTHING
    assert decided(0.4, 0.999, 0.1, threshold=2.0) == Status.UNFAMILIAR


@pytest.mark.parametrize("fast", [True, False])
def test_boxes_scored_together_match_their_crops_scored_alone(ground_folder, drive, fast):
    model, frame = Model.load(ground_folder, fast=fast), np.hstack([s.frame for s in drive[:40:8]])
    corners = np.random.default_rng(0).integers(0, (1200, 100), (15, 2))
    boxes = [(320 * n, 0, 320 * n + 320, 240) for n in range(5)]
    boxes += np.c_[
        corners, corners + np.arange(1, 140, 4.6).astype(int)[:30].reshape(15, 2)
    ].tolist()
    results = model.predict(frame, boxes)
    assert {result.status for result in results} > {Status.ACCEPTED, Status.UNFAMILIAR}
    for (left, top, right, bottom), result in zip(boxes, results, strict=True):
        alone = model(frame[top:bottom, left:right])
        assert (result.label, result.status) == (alone.label, alone.status)
        assert result.class_confidences == pytest.approx(alone.class_confidences, abs=1e-4)
        assert result.roi == Roi(left, top, bottom - top, right - left)


def test_a_box_is_clipped_and_an_unusable_one_fails_alone(ground_model, drive):
    frame = drive[0].frame
    bad = [(5, 5, 5, 9), (9, 9, 1, 1), (400, 0, 500, 9), (0, 0, np.nan, 9), (0, 0, np.inf, 9)]
    *failed, clipped = ground_model.predict(frame, torch.tensor([*bad, (-9, -9, 1e30, 999)]))
    assert [result.status for result in failed] == [Status.BAD_IMAGE] * len(bad)
    assert [clipped] == ground_model.predict(frame) == [ground_model(frame)]
    assert ground_model.predict(frame, []) == ground_model.predict(frame, np.zeros((0, 4))) == []
    for boxes in ((0, 0, 9, 9), [(0, 0, 9)], [("a", 0, 9, 9)], 7):
        with pytest.raises(InputError, match="rows of four numbers"):
            ground_model.predict(frame, boxes)


def test_a_model_is_freed_without_the_garbage_collector(ground_folder, drive):
    model = Model.load(ground_folder)
    model(drive[0].frame)
    parts = [weakref.ref(each) for each in (model, model.runtime)]
    gc.disable()
    try:
        del model
        assert [part() for part in parts] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["unknown", "Unlabeled"])
def test_a_stored_model_never_accepts_a_class_that_means_unknown(ground_folder, drive, name):
    stored = read_model(ground_folder)
    manifest = stored.manifest.model_copy(update={"classes": (name, "grass", "gravel")})
    model = Model(replace(stored, manifest=manifest), "cpu", False, False)
    results = [model(step.frame) for step in drive[:8]]
    assert {result.status for result in results} == {Status.UNKNOWN_CLASS}
    assert any(result.confidence >= result.threshold for result in results)


def test_nan_from_the_network_is_an_inference_error(ground_model, drive, monkeypatch):
    outputs = ground_model.runtime(ImageBatch([drive[0].frame], 224))
    outputs["features"][0, -1] = np.nan
    monkeypatch.setattr(ground_model, "runtime", lambda images: outputs)
    monkeypatch.setattr(ground_model, "float32_fallback", None)
    result = ground_model(drive[0].frame)
    assert (result.status, result.accepted, result.class_id) == (Status.INFERENCE_ERROR, False, -1)


def test_memory_layout_and_threads_change_nothing(ground_model, drive):
    frames = [step.frame for step in drive[::6]]
    expected = [ground_model(frame) for frame in frames]
    read_only = np.frombuffer(frames[0].tobytes(), np.uint8).reshape(frames[0].shape)
    for layout in (read_only, np.asfortranarray(frames[0]), frames[0][::-1].copy()[::-1]):
        assert ground_model(layout) == expected[0]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ground_model, frames)) == expected


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 5000, 3), (3000, 2, 3), (224, 224, 3)])
def test_a_blank_frame_of_any_size_is_named(ground_model, shape):
    assert ground_model(np.zeros(shape, np.uint8)).status == Status.BLANK


@pytest.mark.parametrize(
    "frame", [np.zeros((8, 8, 3)), np.zeros((8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8)]
)
def test_what_is_not_an_rgb_frame_is_refused(ground_model, frame):
    with pytest.raises(InputError):
        ground_model(frame)


@pytest.mark.parametrize("size", [(1280, 720), (641, 479), (100, 60)])
def test_the_resize_is_pils_in_uint8_and_in_floats(size):
    frame = Image.fromarray(data.astronaut()).resize(size)
    expected = np.asarray(frame.resize((224, 224), Image.Resampling.BILINEAR), float)
    pixels = np.array(frame)
    in_floats = resize_on_device(torch.from_numpy(pixels)[None], 224)[0].numpy()
    for resized in (resize_square(pixels, 224), in_floats):
        assert np.abs(resized - expected).max() <= 1.01


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("vit_tiny_patch16_224", "tokens"),
        ("efficientnet_b0", "stages"),
        ("swin_tiny_patch4_window7_224", "stages"),
        ("densenet121", "final"),
    ],
)
def test_local_weights_of_any_family_give_timms_features(tmp_path, monkeypatch, name, kind):
    # As in older releases of timm.
    monkeypatch.delattr(timm.models.DenseNet, "forward_intermediates", raising=False)
    network = timm.create_model(name).eval()
    safetensors.torch.save_file(network.state_dict(), tmp_path / "weights.safetensors")
    backbone = new_backbone(name, tmp_path / "weights.safetensors")
    assert backbone.spec.features == kind
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        final = network.forward_head(network.forward_features(images), pre_logits=True)
    features = backbone.embed(images)
    assert features.shape[1] == sum(backbone.widths())
    torch.testing.assert_close(features[:, -backbone.widths()[-1] :], final, atol=1e-4, rtol=1e-4)
    rebuilt = empty_backbone(backbone.spec, backbone.preprocessing)
    rebuilt.network.load_state_dict(backbone.network.state_dict())
    torch.testing.assert_close(rebuilt.embed(images), features)


def test_a_manifest_cannot_point_timm_at_the_network(ground_model):
    spec = ground_model.manifest.backbone.model_copy(update={"name": "hf-hub:someone/resnet18"})
    with pytest.raises(InputError, match="no backbone"):
        empty_backbone(spec, ground_model.manifest.preprocessing)


def test_a_missing_gpu_is_an_error_and_not_a_slow_surprise(ground_folder):
    with pytest.raises(InputError, match="cuda:99"):
        Model.load(ground_folder, "cuda:99")
    with pytest.raises(InputError, match="auto, cpu, cuda"):
        choose_device("gpu")


def test_a_blank_frame_is_not_accepted_even_if_the_flow_finds_it_familiar(ground_folder, drive):
    model = Model.load(ground_folder, fast=False)
    familiar = next(step.frame for step in drive if model(step.frame).accepted)
    outputs = model.runtime(ImageBatch([familiar], 224))
    model.runtime = lambda images: outputs
    noise = np.random.default_rng(0).normal(0, 3, (480, 640, 3))
    for colour in ((0, 0, 0), (12, 10, 9), (255, 255, 255), (160, 120, 70)):
        result = model((noise + colour).clip(0, 255).astype(np.uint8))
        assert (result.status, result.confidence >= result.threshold) == (Status.BLANK, True)
    assert all(model(step.frame).accepted for step in drive if step.known)


def test_a_class_that_is_itself_blank_can_be_accepted(few_photos):
    (few_photos / "belt").mkdir()
    for shade in range(40, 46):
        Image.new("RGB", (64, 48), (shade,) * 3).save(few_photos / f"belt/{shade}.png")
    Image.new("RGB", (1, 1)).save(few_photos / "brick/stray.png")
    dataset = scan_dataset(few_photos, lambda *_: None)
    belt, brick, *_ = least_contrasts(dataset, Preprocessing(size=32, mean=[0] * 3, std=[1] * 3))
    assert belt == 0
    assert brick > 2
