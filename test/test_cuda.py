"""Every path that uses a GPU: on the fake one, and on a real one where there is one.

`scripts/gpu-check` runs this file alone, so it uses random weights and nothing from conftest.py.
"""

import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from devices import needs_gpu
from fake_gpu import CUDA, NO_KERNELS, STREAMS_IN_A_POOL, FakeGpu
from PIL import Image
from safetensors.torch import save_file
from torch.torch_version import TorchVersion

from gpify_ros import InputError, Model
from gpify_ros.cli.bench import bench
from gpify_ros.confidence import paper_recipe, scorer
from gpify_ros.confidence.cross_validation import seeded
from gpify_ros.confidence.cuda_graph import full_float32
from gpify_ros.confidence.evidence import Reference
from gpify_ros.data.dataset import scan_dataset
from gpify_ros.decision import Roi
from gpify_ros.demo import plan_drive, training_views
from gpify_ros.evaluation.attack import Attacker, attack_model
from gpify_ros.evaluation.evaluate import evaluate_model
from gpify_ros.images.photos import find_photos
from gpify_ros.images.preprocessing import network_input, resize_on_device, resize_square
from gpify_ros.model.backbone import Weights, new_backbone
from gpify_ros.model.bim import Budget
from gpify_ros.paper.experiment import Sizes
from gpify_ros.paper.reproduce import reproduce_paper
from gpify_ros.runtimes import devices
from gpify_ros.runtimes.validation import FrameProbes
from gpify_ros.training import tampering, trainer
from gpify_ros.training.distributed import ProcessGroup
from gpify_ros.training.features import extract_features
from gpify_ros.training.finetune import TrainingOptions, TrainingRun
from gpify_ros.training.train import NetworkSource, train_model

CPU, SIZE = torch.device("cpu"), 32


def quiet(stage, share):
    pass


@pytest.fixture
def fake():
    with FakeGpu().installed() as gpu:
        yield gpu
        gc.collect()


@pytest.fixture(params=["fake", pytest.param("real", marks=needs_gpu)])
def gpu(request):
    """The fake GPU, or None for a real one."""
    return request.getfixturevalue("fake") if request.param == "fake" else None


@pytest.fixture
def host_uses_tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.fixture(scope="module", autouse=True)
def short_fits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paper_recipe, "EPOCHS", 6)
        patch.setattr(scorer, "COUPLINGS", 2)
        patch.setattr(scorer, "HIDDEN", 32)
        patch.setattr(tampering, "PHOTOS", tampering.CARRIERS)
        yield


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, views = tmp_path_factory.mktemp("photos"), training_views()
    unknown = [step for step in plan_drive() if step.scene == "cat"]
    sets = {"train": views[::5], "val": views[1::10], "unknown": unknown}
    for name, steps in sets.items():
        for index, step in enumerate(steps):
            (root / name / step.scene).mkdir(parents=True, exist_ok=True)
            Image.fromarray(step.frame[:64, :80]).save(root / name / step.scene / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def frames():
    return [step.frame[:64, :80] for step in plan_drive()[::6]]


def random_source(folder, name="test_resnet", **options):
    with seeded(0):
        weights = new_backbone(name, pretrained=False, size=SIZE).network.state_dict()
    save_file(weights, folder / "weights.safetensors")
    return NetworkSource(name, folder / "weights.safetensors", SIZE, **options)


def trained(photos, home, device="cpu", **options):
    source = random_source(home)
    train_model(photos / "train", home / "model", source, device=device, **options)
    return home / "model"


@pytest.fixture(scope="module")
def folder(photos, tmp_path_factory):
    return trained(photos, tmp_path_factory.mktemp("default"))


@pytest.fixture(scope="module")
def plain(folder):
    return Model.load(folder, "cpu", fast=False)


def assert_agree(model, plain, frames, within=0.03):
    for frame in frames:
        expected = plain(frame).class_confidences
        assert model(frame).class_confidences == pytest.approx(expected, abs=within)


def test_the_fake_gpu_refuses_what_cuda_does(gpu):
    here, there = torch.ones(2), torch.ones(2, device="cuda")
    assert ((there * 2).device, (there * 2).tolist()) == (CUDA, [2, 2])
    for mistake in (lambda: here + there, lambda: here[there.long()], there.numpy):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        there.add_(there * 2)
    assert there.tolist() == [1, 1]
    graph.replay()
    graph.replay()
    assert there.tolist() == [9, 9]


def test_graphs_follow_the_cpu_through_many_sizes_and_threads(folder, plain, frames, gpu):
    model = Model.load(folder, "cuda")
    assert (model.runtime.name, model.device) == ("CUDA graph f16", CUDA)
    sizes = [(80 + 8 * index, 64) for index in (*range(8), 1, 7)]
    assert_agree(model, plain, [cv2.resize(f, size) for size in sizes for f in frames[:4]])
    with ThreadPoolExecutor(4) as pool:
        confidences = [result.confidence for result in pool.map(model, frames)]
    assert confidences == pytest.approx([plain(frame).confidence for frame in frames], abs=0.03)


@pytest.mark.parametrize("shape", [(64, 80), (240, 320), (20, 32), (720, 1280)])
def test_the_gpu_resizes_to_the_grey_levels_that_the_cpu_does(gpu, shape):
    frame = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    resized = resize_on_device(torch.from_numpy(frame)[None].cuda(), SIZE)[0].cpu().numpy()
    assert (resized == resize_square(frame, SIZE)).mean() > 0.97


def test_a_frame_at_the_threshold_gets_the_cpus_float32_result(folder, plain, frames, gpu):
    model = Model.load(folder, "cuda")
    for frame in frames:
        model.threshold = plain(frame).confidence
        assert model(frame).confidence == pytest.approx(model.threshold, abs=2e-5)


def test_boxes_go_through_one_graph_together(folder, plain, frames, gpu):
    model, frame = Model.load(folder, "cuda"), np.hstack(frames[:5])
    model.float32_fallback = None
    boxes = [(80 * index, index, 80 * index + 70, 64) for index in range(5)]
    before = gpu and gpu.operators["replay"]
    results = model.predict(frame, boxes)
    assert not gpu or gpu.operators["replay"] == before + 1
    for result, expected in zip(results, plain.predict(frame, boxes), strict=True):
        assert result.class_confidences == pytest.approx(expected.class_confidences, abs=0.03)


def test_a_model_outlives_other_models_and_their_streams(folder, plain, frames, gpu):
    model = Model.load(folder, "cuda")
    for _ in range(2):
        # The next stream from torch's pool is then the same one again.
        for _ in range(STREAMS_IN_A_POOL - 1):
            torch.cuda.Stream(CUDA)
        Model.load(folder, "cuda")
        gc.collect()
        torch.cuda.empty_cache()
        assert_agree(model, plain, frames[:4])


def test_a_model_outlives_a_host_that_clears_the_workspaces(folder, plain, frames, gpu):
    """As `torch.compile(mode="reduce-overhead")` does."""
    model = Model.load(folder, "cuda")
    (gpu.workspaces.clear if gpu else torch._C._cuda_clearCublasWorkspaces)()
    torch.cuda.empty_cache()
    assert_agree(model, plain, frames[:4])


def test_the_last_model_to_go_frees_the_gpu(folder, fake):
    model = Model.load(folder, "cuda")
    assert fake.used > 0
    del model
    assert (fake.used, len(fake.graphs)) == (0, 0)


def test_compiled_kernels_take_over(folder, plain, frames, gpu, monkeypatch):
    if gpu:
        monkeypatch.setattr(torch, "compile", lambda network, **options: network)
    model = Model.load(folder, "cuda")
    model.compile()
    gc.collect()
    assert model.runtime.name == "CUDA graph f16, compiled"
    assert_agree(model, plain, frames)


def test_wrong_compiled_kernels_are_turned_down(folder, plain, frames, fake, monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", lambda network, **options: lambda x: network(x.flip(1)))
    model = Model.load(folder, "cuda")
    model.compile()
    gc.collect()
    assert (model.runtime.name, "compiled is not used" in caplog.text) == ("CUDA graph f16", True)
    assert_agree(model, plain, frames[:4])


def test_no_graph_is_captured_while_another_thread_compiles(folder, frames, fake, monkeypatch):
    model, seen = Model.load(folder, "cuda"), []
    judging = threading.Thread(target=lambda: [model(frame) for frame in frames[:3]])

    def compile(network, **options):
        def compiled(pixels):
            if not seen:
                seen.append(len(fake.graphs))
                judging.start()
                judging.join(0.5)
                seen.append(len(fake.graphs))
            return network(pixels)

        return compiled

    monkeypatch.setattr(torch, "compile", compile)
    model.compile()
    judging.join()
    assert seen[0] == seen[1]


@pytest.mark.parametrize("asked", [{}, {"compile": True}])
def test_bench_compiles_only_when_asked(folder, fake, monkeypatch, capsys, asked):
    monkeypatch.setattr(torch, "compile", lambda network, **options: network)
    bench(folder, size="80x64", frames=1, as_json=True, **asked)
    runtime = json.loads(capsys.readouterr().out)["runtime"]
    assert runtime == ("CUDA graph f16, compiled" if asked else "CUDA graph f16")


def test_a_float32_graph_takes_over_from_a_float16_one(
    folder, plain, frames, fake, monkeypatch, caplog
):
    fake.fails = lambda _, tensors: any(t.dtype == torch.half for t in tensors) and NO_KERNELS
    monkeypatch.setattr(torch, "compile", lambda network, **options: network)
    model = Model.load(folder)
    assert (model.runtime.name, "no kernel image" in caplog.text) == ("CUDA graph f32", True)
    model.compile()
    assert model.runtime.name == "CUDA graph f32, compiled"
    assert_agree(model, plain, frames[:4])


def break_gpu(fake, how):
    """The words that should then explain it."""
    if how == "no kernels":
        fake.fails = lambda operator, tensors: NO_KERNELS
        return "no kernel image"
    fake.memory = {"full": 0, "full once the network is on it": 50_000}[how]
    return "out of memory"


@pytest.mark.parametrize("how", ["no kernels", "full", "full once the network is on it"])
def test_auto_leaves_an_unusable_gpu_and_cuda_is_refused(folder, plain, frames, fake, caplog, how):
    why = break_gpu(fake, how)
    model = Model.load(folder, fast=how != "full")
    assert (model.device, why in model.device_reason) == (CPU, True)
    assert model.device_reason in caplog.text
    assert_agree(model, plain, frames[:2])
    with pytest.raises(InputError, match=rf"\Adevice is cuda, but .*{why}.*\Z"):
        Model.load(folder, "cuda")


@needs_gpu
def test_auto_leaves_a_real_gpu_that_is_full(folder):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        model = Model.load(folder)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (model.device, "out of memory" in model.device_reason) == (CPU, True)
    assert not devices.is_lost(CUDA)


def test_only_a_fatal_error_loses_the_device(folder, frames, fake):
    model = Model.load(folder, "cuda", fast=False)
    fake.memory = 0
    with pytest.raises(torch.cuda.OutOfMemoryError):
        model(frames[0])
    assert not devices.is_lost(model.device)
    fake.lost = True
    assert (devices.is_lost(model.device), devices.is_lost(CPU)) == (True, False)


def test_training_on_the_gpu_gives_the_cpus_model(photos, plain, frames, tmp_path, gpu, caplog):
    model = Model.load(trained(photos, tmp_path, "cuda"), "cpu", fast=False)
    assert "takes over" not in caplog.text
    assert not gpu or gpu.operators["replay"] > 36
    assert_agree(model, plain, frames, within=0.05)


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "swin_tiny_patch4_window7_224"])
def test_each_kind_of_network_gives_its_features_from_a_graph(photos, gpu, caplog, name):
    with seeded(0):
        backbone = new_backbone(name, pretrained=False, size=SIZE)
    paths, probes = find_photos(photos / "val")[:2], FrameProbes.record(backbone)
    given = paths, Weights.of(backbone), probes, CUDA, quiet
    features = extract_features(*given, views=1, reduced=False)[:, 0]
    pixels = np.stack([network_input(path, backbone.preprocessing) for path in paths])
    expected = backbone(torch.from_numpy(pixels))
    assert "takes over" not in caplog.text
    assert (features - expected).norm() < 1e-4 * expected.norm()


def test_training_that_fills_the_gpu_ends_on_the_cpu(photos, plain, frames, tmp_path, fake, caplog):
    why = break_gpu(fake, "full once the network is on it")
    given = photos / "train", tmp_path / "model", random_source(tmp_path)
    with pytest.raises(InputError, match=f"device is cuda, but .*{why}"):
        train_model(*given, device="cuda")
    train_model(*given)
    assert "The CPU takes over" in caplog.text
    assert_agree(Model.load(given[1], "cpu", fast=False), plain, frames, within=0.05)


def test_the_papers_recipe_keeps_to_float32_and_leaves_the_hosts_settings(
    photos, frames, tmp_path, gpu, host_uses_tf32
):
    folder = trained(photos, tmp_path, "cuda", reference=Reference.TRAIN)
    plain = Model.load(folder, "cpu", fast=False)
    for fast, name in ((True, "CUDA graph f32"), (False, "plain float32")):
        model = Model.load(folder, "cuda", fast=fast)
        assert model.runtime.name == name
        for frame in frames[:4]:
            square = cv2.resize(frame, (SIZE, SIZE))
            with torch.autocast("cuda", torch.float16):
                features = model.predict_crops([(square, Roi())])[1]
            expected = plain.predict_crops([(square, Roi())])[1]
            assert np.linalg.norm(features - expected) < 2e-5 * np.linalg.norm(expected)
    assert not (gpu and gpu.in_tf32)
    assert torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("version", [torch.__version__, TorchVersion("2.1.0")])
def test_the_hosts_tf32_comes_back_when_the_last_user_leaves(version, host_uses_tf32, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    libraries = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    first, second = full_float32(CUDA), full_float32(CUDA)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert "tf32" not in [library.fp32_precision for library in libraries]
    assert [library.fp32_precision for library in libraries] == ["tf32"] * 2


def test_the_flows_graphs_take_the_steps_that_the_cpu_does(gpu, monkeypatch):
    monkeypatch.setattr(paper_recipe, "BATCH", 16)
    features = torch.randn(24, 4, generator=torch.Generator().manual_seed(0)) * 2 + 1
    given = features, features[:, :2], features[:, 2] > 1, 0
    ours, theirs = (paper_recipe.fit_flow(*given, device) for device in (CUDA, CPU))
    expected = theirs.log_likelihood(features)
    torch.testing.assert_close(ours.log_likelihood(features), expected, atol=0.01, rtol=0)
    assert not gpu or gpu.operators["replay"] == 6


@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
@pytest.mark.parametrize(
    ("dtype", "from_scratch"), [(torch.bfloat16, True), (torch.float16, False)]
)
def test_a_backbone_learns_and_resumes_in_mixed_precision(
    photos, tmp_path, gpu, monkeypatch, dtype, from_scratch
):
    def stop_halfway(stage, share):
        if stage.startswith("Training") and share > 0.5:
            raise KeyboardInterrupt

    def finish(device, report=quiet):
        training = TrainingOptions(from_scratch, epochs=2, batch=10, learning_rate=1e-3)
        dataset = scan_dataset(photos / "train", quiet)
        source = random_source(tmp_path, training=training)
        backbone, _, _ = source.open(dataset.classes, 0, final_only=True)
        before = torch.nn.utils.parameters_to_vector(backbone.parameters())
        run = TrainingRun(
            backbone, dataset, training.schedule(backbone.network), 0, ProcessGroup(device), report
        )
        run.finish(tmp_path / device.type)
        return torch.nn.utils.parameters_to_vector(backbone.parameters()) - before

    expected = finish(CPU)
    monkeypatch.setattr(trainer, "precision", lambda device: dtype)
    with pytest.raises(KeyboardInterrupt):
        finish(CUDA, stop_halfway)
    assert torch.cosine_similarity(finish(CUDA), expected, 0) > 0.7


@pytest.mark.parametrize("from_scratch", [False, True])
def test_several_gpus_train_the_network_that_one_does(
    photos, tmp_path, fake, monkeypatch, from_scratch
):
    def look(network):
        raise StopIteration(network)

    training, dataset = TrainingOptions(from_scratch), scan_dataset(photos / "train", quiet)
    source = random_source(tmp_path, "test_efficientnet", training=training)
    backbone, _, _ = source.open(dataset.classes, 0, final_only=True)
    ranks = ProcessGroup(CUDA, count=2)
    monkeypatch.setattr(ProcessGroup, "from_first", lambda self, work: work())
    monkeypatch.setattr(trainer, "DistributedDataParallel", look)
    run = TrainingRun(backbone, dataset, training.schedule(backbone.network), 0, ranks, quiet)
    with pytest.raises(StopIteration) as stopped:
        run.finish(tmp_path / "checkpoint")
    shared, images = stopped.value.value[0], torch.ones(1, 3, SIZE, SIZE)
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in shared.modules())
    ours, expected = shared.eval()(images.cuda()).detach().cpu(), backbone.network(images)
    assert (ours - expected).norm() < 1e-4 * expected.norm()


def test_fine_tuning_keeps_the_statistics_of_every_kind_of_batch_norm(photos, tmp_path):
    training, dataset = TrainingOptions(epochs=1), scan_dataset(photos / "train", quiet)
    backbone = new_backbone("test_resnet", pretrained=False, size=SIZE, final_only=True)
    backbone.network.fc = norm = torch.nn.BatchNorm1d(backbone.widths()[-1]).eval()
    backbone.requires_grad_(False)
    schedule = training.schedule(backbone.network)
    TrainingRun(backbone, dataset, schedule, 0, ProcessGroup(CPU), quiet).finish(
        tmp_path / "checkpoint"
    )
    assert (norm.running_mean.any(), norm.bias.any()) == (False, True)


def test_evaluate_gives_the_cpus_scores_and_baselines(photos, folder, tmp_path, gpu):
    sets = photos / "val", [photos / "unknown"]
    ours, theirs = (
        evaluate_model(folder, *sets, tmp_path / device, device=device)
        for device in ("cuda", "cpu")
    )
    assert ours.runtime == "CUDA graph f16"
    ours, theirs = (
        {
            name: s.metrics["auroc_known_unknown"].value
            for name, s in run.comparisons[0].scores.items()
        }
        for run in (ours, theirs)
    )
    assert ours.keys() > {"NF", "KNN", "ViM", "GPify default"}
    assert ours == pytest.approx(theirs, abs=0.05)


def attacked(folder, photos, output, device):
    options = {"budget": Budget(8, 64, 4), "max_photos": 6, "tests": ("fgsm", "bim", "adaptive")}
    summary = attack_model(folder, photos / "val", output, device=device, **options)
    return summary.attacked, summary.fgsm[0].count, summary.bim[0].count


def test_the_attack_finds_what_it_does_on_the_cpu_in_float32(photos, folder, tmp_path, gpu):
    expected = attacked(folder, photos, tmp_path / "cpu", "cpu")
    assert attacked(folder, photos, tmp_path / "cuda", "cuda") == expected
    assert expected[2] > 0
    assert not (gpu and gpu.in_tf32)


def test_an_attack_on_large_images_takes_few_at_a_time(plain, fake):
    batches = []
    for size in (SIZE, 1024):
        backbone = new_backbone("test_resnet", pretrained=False, size=size)
        attacker = Attacker(backbone, plain.scorer, CUDA)
        before, pixels = fake.used, torch.zeros(1, size, size, 3, device=CUDA, requires_grad=True)
        features = attacker.backbone(pixels)
        assert attacker.batch * (fake.used - before) < 1.25 * 2**30
        batches.append(attacker.batch)
        del features, pixels
    assert batches[0] == 64 > batches[1]


def test_an_attack_that_fills_the_gpu_ends_on_the_cpu(photos, folder, tmp_path, fake, caplog):
    backward = torch.ops.aten.convolution_backward
    fake.fails = lambda operator, tensors: operator is backward and "CUDA error: out of memory"
    assert attacked(folder, photos, tmp_path / "auto", "auto")[2] > 0
    assert "out of memory" in caplog.text
    with pytest.raises(InputError, match=r"device is cuda, but .*out of memory"):
        attacked(folder, photos, tmp_path / "cuda", "cuda")


@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
def test_the_papers_experiments_run(photos, tmp_path, gpu):
    given = ["test_resnet"], Sizes(2, 1, 10, 2), TrainingOptions(True, 1, 8)
    options = {"size": SIZE, "budget": Budget(64, 255, 3), "device": "cuda"}
    (findings,) = reproduce_paper(photos, tmp_path / "out", *given, **options).backbones
    assert findings.attacked == 2 * findings.accuracy > 0
    assert 0 <= findings.scores["NF"].measured[2] <= 100
    assert not (gpu and gpu.in_tf32)
