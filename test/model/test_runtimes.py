import os
import subprocess
import sys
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
from gpify_ros.model.folder import read_model, write_model
from gpify_ros.model.framing import squared
from gpify_ros.model.probes import Probes
from gpify_ros.model.readout import Readout
from gpify_ros.model.runtimes import choice, graph_cache
from gpify_ros.model.runtimes.cuda import frame_step
from gpify_ros.model.runtimes.frame_sizes import MAX_GRAPHS, STEADY_FRAMES, FrameSizes
from gpify_ros.model.runtimes.openvino import OpenVinoRuntime
from gpify_ros.model.runtimes.runtime import Wishes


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
        (lambda row: row * np.nan, "features by nan"),
        (lambda row: row * np.float32(1.03), "features by"),
        (lambda row: np.r_[row[:1], row[1] + 0.1, row[2:]].astype(np.float32), "scores by"),
        (lambda row: 1 / 0, "division by zero"),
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


def test_a_frame_at_the_threshold_is_judged_in_float32(ground_folder, plain, drive):
    fast = Model.load(ground_folder, "cpu")
    for step in drive[:8]:
        fast.threshold = 0.7
        fast.threshold = fast(step.frame).confidence
        assert fast(step.frame).confidence == pytest.approx(plain(step.frame).confidence, abs=2e-5)


def test_a_small_error_that_the_density_magnifies_is_caught(ground_folder, plain):
    probes = Probes(**safetensors.torch.load(read_model(ground_folder).parts["probes"]))
    readout, scorer = Readout(plain.scorer), plain.scorer
    steepest = (scorer.density.base.directions[0] @ scorer.whitening.matrix)[: scorer.dim]
    error = 0.02 * probes.features[0].norm() * steepest / steepest.norm()

    def runtime(rgb):
        pixels = torch.from_numpy(squared(rgb, 224))[None]
        return readout(plain.backbone(pixels) + error, pixels)[0].numpy()

    assert "confidence" in probes.fault(runtime, readout, 224)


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
    monkeypatch.setattr(graph_cache, "MAX_BYTES", 1)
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
        network, _ = getattr(model.runtime, "exact", model.runtime)._idle.get()
        theirs = network.get_compiled_model().get_property("INFERENCE_NUM_THREADS")
        assert (theirs, torch.get_num_threads(), cv2.getNumThreads()) == (1, 1, 1)
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])


def test_the_cuda_step_compiles_as_one_graph(plain, monkeypatch):
    whole = partial(torch.compile, backend="eager", fullgraph=True)
    monkeypatch.setattr(torch, "compile", whole)
    parts = plain.backbone, Readout(plain.scorer), torch.device("cpu"), torch.float32
    frame = torch.randint(256, (90, 70, 3), generator=torch.Generator().manual_seed(0)).float()
    torch.testing.assert_close(frame_step(*parts, True)(frame), frame_step(*parts, False)(frame))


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
    readout = Readout(plain.scorer)
    step = frame_step(plain.backbone, readout, torch.device("cpu"), torch.float16, False)
    assert (
        probes.fault(lambda rgb: step(torch.from_numpy(rgb).float()).numpy(), readout, 224) is None
    )
    assert plain.backbone.network.conv1.weight.dtype == torch.float32


def test_the_cuda_step_never_reads_a_value_back(plain):
    """A graph cannot capture a step that does. The meta device has no values, so it would raise."""
    step = frame_step(
        plain.backbone, Readout(plain.scorer), torch.device("meta"), torch.float16, False
    )
    row = step(torch.empty(720, 1280, 3, dtype=torch.uint8, device="meta"))
    assert (row.shape, row.dtype) == ((7 + 3 + plain.scorer.dim,), torch.float32)


def test_only_steady_frame_sizes_get_a_graph_and_none_ever_loses_it():
    captured = []

    def capture(shape):
        captured.append(shape[1])
        return lambda rgb: (rgb.shape == shape, shape[1])

    sizes = FrameSizes(224, capture)

    def served(widths):
        answers = [sizes(np.zeros((10, width, 3), np.uint8)) for width in widths]
        assert all(fits for fits, _ in answers)
        return [width for _, width in answers]

    assert served([30, 31, 30, 32] + [5000] * 5) == [224] * 9
    assert served([40, 40, 40, 41, 40]) == [224, 224, 40, 224, 40]
    served(np.repeat(range(50, 50 + MAX_GRAPHS), STEADY_FRAMES))
    assert served([40, 50]) == [40, 50]
    assert captured == [224, 40, *range(50, 49 + MAX_GRAPHS)]


def test_a_size_that_cannot_be_captured_is_still_served(caplog):
    def capture(shape):
        if shape != (224, 224, 3):
            raise RuntimeError("out of memory")
        return np.shape

    sizes = FrameSizes(224, capture)
    assert [sizes(np.zeros((10, 40, 3), np.uint8)) for _ in range(9)] == [(224, 224, 3)] * 9
    assert caplog.text.count("out of memory") == 1


def test_emulated_reduced_precision_gives_way_to_float32(monkeypatch, caplog):
    exact, emulated = SimpleNamespace(name="f32"), SimpleNamespace(name="bf16")
    monkeypatch.setattr(choice, "openvino_runtimes", lambda *_: (exact, emulated))
    monkeypatch.setattr(choice, "time", SimpleNamespace(perf_counter=iter([0, 1, 1, 31]).__next__))
    caplog.set_level("INFO")
    cpu = torch.device("cpu")
    assert choice.choose_runtime(None, None, cpu, Wishes(), fault=lambda _: None) is exact
    assert "emulate" in caplog.text
