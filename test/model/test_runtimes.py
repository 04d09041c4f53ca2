import os
import subprocess
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from devices import DEVICES

from gpify_ros import InputError, Model
from gpify_ros.evaluation.speed import plain_node
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.images.preprocessing import ImageBatch
from gpify_ros.model.store import read_model, write_model
from gpify_ros.runtimes import openvino, select
from gpify_ros.runtimes.cuda import MAX_FRAME_GRAPHS, STEADY_FRAMES, GraphsByShape, device_step
from gpify_ros.runtimes.openvino import OpenVinoRuntime
from gpify_ros.runtimes.runtime import SCORE_NAMES, EagerRuntime, InferenceGraph, RuntimeOptions
from gpify_ros.runtimes.validation import Probes


@pytest.fixture(scope="module")
def plain(ground_folder):
    return Model.load(ground_folder, "cpu", fast=False)


@DEVICES
def test_the_fast_runtime_follows_the_plain_one_through_changes_of_size(
    ground_folder, plain, drive, device
):
    fast = Model.load(ground_folder, device)
    assert fast.runtime.name.startswith("OpenVINO" if device == "cpu" else "CUDA graph")
    sizes = [(1280, 720), (224, 224), (641, 479), (320, 240), (3840, 2160), (800, 600)]
    for index, step in enumerate(drive[::2]):
        frame = cv2.resize(step.frame, sizes[index // 5 % len(sizes)])
        expected = plain(frame).class_confidences
        assert fast(frame).class_confidences == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
@DEVICES
def test_fast_and_plain_agree_on_99_percent_of_real_photos(shared, trash_folder, device):
    fast, plain = Model.load(trash_folder, device), Model.load(trash_folder, device, fast=False)
    assert fast.runtime.name != plain.runtime.name
    photos = [read_photo(path) for path in find_photos(shared / "data/trash/test")[::2]]
    ours, theirs = ([(r.label, r.status) for r in map(model, photos)] for model in (fast, plain))
    assert np.mean([a == b for a, b in zip(ours, theirs, strict=True)]) >= 0.99


def test_the_benchmarks_plain_node_does_the_same_work(plain, drive):
    node = plain_node(plain)
    for step in drive[::12]:
        assert node(step.frame) == pytest.approx(plain(step.frame).class_confidences, abs=0.01)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda outputs: outputs | {"features": outputs["features"] * np.nan}, "features by nan"),
        (lambda outputs: outputs | {"features": outputs["features"] * 1.03}, "features by"),
        (lambda outputs: outputs | {"confidence": outputs["confidence"] + 0.1}, "scores by"),
        (lambda outputs: 1 / 0, "division by zero"),
    ],
)
def test_the_plain_runtime_takes_over_from_a_wrong_one(
    ground_folder, plain, drive, monkeypatch, caplog, spoil, reason
):
    honest = OpenVinoRuntime.__call__
    monkeypatch.setattr(OpenVinoRuntime, "__call__", lambda self, rgb: spoil(honest(self, rgb)))
    model = Model.load(ground_folder, "cpu")
    assert model.runtime.name == "plain float32"
    assert reason in caplog.text
    assert model(drive[0].frame) == plain(drive[0].frame)


def as_runtime(step):
    """From a function of a batch of pixels."""
    return lambda images: {n: v.numpy() for n, v in step(torch.from_numpy(images.pixels)).items()}


def test_a_frame_at_the_threshold_is_decided_in_float32(ground_folder, plain, drive, monkeypatch):
    """Its reduced precision is made here, so that the test also bites where a CPU has none."""

    def with_rounding(exact):
        backbone = deepcopy(plain.backbone)
        backbone.register_forward_hook(lambda *given: (1.004 * given[-1]).bfloat16().float())
        rounding = as_runtime(InferenceGraph(backbone, plain.scorer))
        rounding.name = "rounded"
        return rounding

    monkeypatch.setattr(OpenVinoRuntime, "reduced_precision", with_rounding)
    monkeypatch.setattr(select, "_EMULATED", np.inf)
    fast, rounding_errors = Model.load(ground_folder, "cpu"), []
    assert (fast.runtime.name, fast.float32_fallback.name) == ("rounded", "OpenVINO f32")
    for step in drive[:8]:
        expected = plain(step.frame).confidence
        fast.threshold = fast.runtime(ImageBatch([step.frame], 224))["confidence"].item()
        rounding_errors.append(abs(fast.threshold - expected))
        assert fast(step.frame).confidence == pytest.approx(expected, abs=2e-5)
        in_a_batch = fast.predict(
            np.hstack([drive[8].frame, step.frame]), [(0, 0, 320, 240), (320, 0, 640, 240)]
        )
        assert in_a_batch[1].confidence == pytest.approx(expected, abs=2e-5)
    assert max(rounding_errors) > 4e-5


def test_a_small_error_that_the_density_magnifies_is_caught(ground_folder, plain):
    probes = Probes(**safetensors.torch.load(read_model(ground_folder).parts["probes"]))
    scorer = plain.scorer
    steepest = (scorer.density.base.directions[0] @ scorer.whitening.matrix)[: scorer.dim]
    error = 0.02 * probes.features[0].norm() * steepest / steepest.norm()
    runtime = as_runtime(InferenceGraph(lambda pixels: plain.backbone(pixels) + error, scorer))
    assert "confidence" in probes.fault(runtime, scorer, 224)


def test_a_second_start_uses_the_cache_and_needs_no_timm(ground_folder):
    Model.load(ground_folder, "cpu")
    code = f"""
import sys, gpify_ros
assert gpify_ros.Model.load({str(ground_folder)!r}, "cpu").runtime.name.startswith("OpenVINO")
print("timm" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"


def test_a_cache_that_is_warm_damaged_full_or_unwritable_changes_no_result(
    drive, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder, frame = Path(__file__).parents[1] / "format_1/model", drive[0].frame
    expected = Model.load(folder, "cpu")(frame)
    assert Model.load(folder, "cpu")(frame) == expected
    stored = list(tmp_path.glob("gpify_ros/graphs/*/graph.bin"))
    for path in stored:
        path.write_bytes(path.read_bytes()[::-1])
    monkeypatch.setattr(openvino, "MAX_BYTES", 1)
    assert Model.load(folder, "cpu")(frame) == expected
    assert (len(stored), len(list(tmp_path.glob("gpify_ros/graphs/*")))) == (2, 1)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert Model.load(folder, "cpu")(frame) == expected
    assert "takes over" not in caplog.text


def test_a_thread_limit_reaches_every_library(ground_folder):
    before = torch.get_num_threads(), cv2.getNumThreads()
    try:
        model = Model.load(ground_folder, "cpu", threads=1)
        network, _ = model.runtime._idle.get()
        theirs = network.get_compiled_model().get_property("INFERENCE_NUM_THREADS")
        assert (theirs, torch.get_num_threads(), cv2.getNumThreads()) == (1, 1, 1)
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])


def test_the_cuda_step_compiles_as_one_graph(plain, monkeypatch):
    whole = partial(torch.compile, backend="eager", fullgraph=True)
    monkeypatch.setattr(torch, "compile", whole)
    parts = plain.backbone, plain.scorer, torch.device("cpu"), torch.float32
    frame = torch.randint(256, (1, 90, 70, 3), generator=torch.Generator().manual_seed(0)).float()
    torch.testing.assert_close(device_step(*parts, True)(frame), device_step(*parts, False)(frame))


def test_a_model_starts_without_openvino(ground_folder, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert Model.load(ground_folder, "cpu").runtime.name == "plain float32"
    assert "openvino" in caplog.text


def test_a_model_that_no_runtime_reproduces_is_refused(folder_copy):
    stored = read_model(folder_copy)
    weights = safetensors.torch.load(stored.parts["backbone"])
    weights["conv1.weight"] = -weights["conv1.weight"]
    parts = stored.parts | {"backbone": safetensors.torch.save(weights)}
    write_model(folder_copy, stored.manifest, parts)
    with pytest.raises(InputError, match="even the plain runtime"):
        Model.load(folder_copy)


def test_converting_gives_openvino_no_way_to_send_telemetry(tmp_path):
    code = f"""
import sys, gpify_ros
folder = {str(Path(__file__).parents[1] / "format_1/model")!r}
assert gpify_ros.Model.load(folder, "cpu").runtime.name.startswith("OpenVINO")
print([name for name, module in sys.modules.items() if "openvino_telemetry" in name and module])
"""
    cold = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=cold).strip() == b"[]"


def test_the_cuda_step_passes_the_probes_in_half_precision(ground_folder, plain):
    probes = Probes(**safetensors.torch.load(read_model(ground_folder).parts["probes"]))
    step = device_step(plain.backbone, plain.scorer, torch.device("cpu"), torch.float16, False)
    assert probes.fault(as_runtime(step), plain.scorer, 224) is None
    assert plain.backbone.network.conv1.weight.dtype == torch.float32


def test_the_cuda_step_never_reads_a_value_back(plain):
    """A graph cannot capture a step that does. The meta device has no values, so it would raise."""
    step = device_step(plain.backbone, plain.scorer, torch.device("meta"), torch.float16, False)
    outputs = step(torch.empty(2, 720, 1280, 3, dtype=torch.uint8, device="meta"))
    assert list(outputs) == ["features", *SCORE_NAMES]
    assert (outputs["features"].shape, outputs["class_confidences"].shape) == (
        (2, plain.scorer.dim),
        (2, 3),
    )
    assert {each.dtype for name, each in outputs.items() if name != "class_id"} == {torch.float32}


def images_of(*widths):
    return ImageBatch([np.zeros((10, width, 3), np.uint8) for width in widths], 224)


def graph_for(shape):
    """It gives its own shape for each image."""

    def graph(images):
        assert (len(images) <= shape[0], images.shape[1:]) == (True, shape[1:])
        return {"shape": np.tile(shape, (len(images), 1))}

    return graph


def test_only_steady_frame_sizes_get_a_graph_and_none_ever_loses_it():
    captured = []
    graphs = GraphsByShape(224, lambda shape: captured.append(shape[2]) or graph_for(shape))

    def served(widths):
        return [graphs(images_of(width))["shape"][0, 2] for width in widths]

    assert served([30, 31, 30, 32] + [5000] * 5) == [224] * 9
    assert served([40, 40, 40, 41, 40]) == [224, 224, 40, 224, 40]
    served(np.repeat(range(50, 50 + MAX_FRAME_GRAPHS), STEADY_FRAMES))
    assert served([40, 50]) == [40, 50]
    assert captured == [224, 40, *range(50, 49 + MAX_FRAME_GRAPHS)]


def test_a_batch_takes_the_smallest_graph_that_holds_it():
    graphs = GraphsByShape(224, graph_for)
    assert graphs(images_of(1, 2, 3))["shape"][:, 0].tolist() == [4] * 3
    assert graphs(images_of(*range(1, 19)))["shape"][:, 0].tolist() == [16] * 16 + [2] * 2


def test_a_shape_that_cannot_be_captured_is_still_served(caplog):
    def capture(shape):
        if shape != (1, 224, 224, 3):
            raise RuntimeError("out of memory")
        return graph_for(shape)

    graphs = GraphsByShape(224, capture)
    for images in [images_of(40)] * 9 + [images_of(40, 50)] * 2:
        assert graphs(images)["shape"].tolist() == [[1, 224, 224, 3]] * len(images)
    assert caplog.text.count("out of memory") == 2


def test_a_listed_runtime_is_tried_and_emulated_precision_gives_way(monkeypatch, caplog):
    class New(EagerRuntime):
        def reduced_precision(self):
            return SimpleNamespace(name="bf16")

    monkeypatch.setattr(select, "RUNTIMES", (New, *select.RUNTIMES))
    monkeypatch.setattr(select, "time", SimpleNamespace(perf_counter=iter([0, 1, 1, 31]).__next__))
    caplog.set_level("INFO")
    given = SimpleNamespace(backbone=None), None, torch.device("cpu"), RuntimeOptions()
    runtime, fallback = select.select_runtime(*given, lambda _: None)
    assert (type(runtime), fallback) == (New, None)
    assert "emulate" in caplog.text
