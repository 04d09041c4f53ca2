import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from devices import DEVICES
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from programs import GPIFY, gpify

from gpify_ros import InputError, Model
from gpify_ros.data.dataset import scan_dataset
from gpify_ros.decision import Roi
from gpify_ros.evaluation.evaluate import evaluate_model
from gpify_ros.images.photos import find_photos, read_photo
from gpify_ros.model.store import read_model
from gpify_ros.paper.published import BACKBONES
from gpify_ros.training import trainer
from gpify_ros.training.distributed import ProcessGroup
from gpify_ros.training.finetune import TrainingOptions, TrainingRun, held_photos
from gpify_ros.training.train import NetworkSource, train_model
from gpify_ros.training.trainer import Batches, learning_rate_at

CPU = ProcessGroup(torch.device("cpu"))
FINETUNE = ("--backbone", "resnet18", "--size", 32, "--finetune", "--epochs", 4, "--batch", 10)


def quiet(stage, share):
    pass


@pytest.fixture(scope="module")
def photos(ground_photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twelve")
    for home in ground_photos.iterdir():
        (folder / home.name).mkdir()
        for index in range(12):
            (folder / home.name / f"{index}.png").symlink_to(home / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def alone(photos, tmp_path_factory):
    """One process, never interrupted."""
    folder = tmp_path_factory.mktemp("alone") / "model"
    source = NetworkSource("resnet18", size=32, training=TrainingOptions(epochs=4, batch=10))
    train_model(photos, folder, source, device="cpu")
    return folder


def backbone_of(folder):
    weights = safetensors.torch.load(read_model(folder).parts["backbone"])
    return torch.cat([weights[name].flatten().float() for name in sorted(weights)])


def run_of(photos, training, ranks=CPU, report=quiet):
    dataset = scan_dataset(photos, quiet)
    source = NetworkSource("test_resnet", size=32, training=training)
    backbone, _, _ = source.open(dataset.classes, 0, final_only=True)
    return TrainingRun(backbone, dataset, training.schedule(backbone.network), 0, ranks, report)


def test_two_processes_under_torchrun_train_the_weights_that_one_does(photos, alone, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    where = ["--master-addr", "127.0.0.1", "--master-port", "29617", "-m", "gpify_ros", "train"]
    given = [photos, "-o", tmp_path / "model", "--device", "cpu", *FINETUNE]
    command = [*torchrun, *where, *map(str, given)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout.count("Wrote") == 1, done.stderr
    start = timm.create_model("resnet18", pretrained=True, num_classes=0).state_dict()
    start = torch.cat([start[name].flatten().float() for name in sorted(start)])
    one, two = backbone_of(alone), backbone_of(tmp_path / "model")
    assert (one - two).norm() < 0.02 * (one - start).norm()


def test_a_killed_run_resumes_to_the_same_model(photos, alone, tmp_path):
    arguments = ["train", photos, "-o", tmp_path / "model", "--device", "cpu", *FINETUNE]
    with subprocess.Popen([GPIFY, *map(str, arguments)], stderr=subprocess.DEVNULL) as first:
        while not (tmp_path / "model.checkpoint.safetensors").exists() and first.poll() is None:
            time.sleep(0.005)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    assert not (tmp_path / "model").exists()
    assert "Resuming from" in gpify(*arguments).stderr
    assert read_model(tmp_path / "model").model_id == read_model(alone).model_id


def test_the_confidence_is_fitted_only_on_photos_that_the_backbone_never_saw(
    photos, tmp_path, monkeypatch
):
    seen, view = set(), Batches._view
    monkeypatch.setattr(Batches, "_view", lambda b, e, i: seen.add(b.paths[i]) or view(b, e, i))
    source = NetworkSource("test_resnet", size=32, training=TrainingOptions(True, epochs=4))
    _, manifest = train_model(photos, tmp_path / "model", source, device="cpu")
    model = Model.load(tmp_path / "model", "cpu", fast=False)
    bank = safetensors.torch.load(read_model(tmp_path / "model").parts["bank"])["features"]
    rows = model.predict_crops([(read_photo(path), Roi()) for path in find_photos(photos)])[1]
    nearest = torch.cdist(bank, torch.tensor(rows[:, -bank.shape[1] :])).argmin(1)
    fitted = {find_photos(photos)[index] for index in nearest}
    assert (len(fitted), fitted & seen) == (manifest.evidence.photos, set())
    assert len(fitted | seen) == 36


@DEVICES
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_network_learns_from_scratch_in_each_precision(
    photos, tmp_path, monkeypatch, device, dtype
):
    monkeypatch.setattr(trainer, "precision", lambda device: dtype)
    run = run_of(photos, TrainingOptions(True, 6, 4), ProcessGroup(torch.device(device)))
    losses, loss = [], trainer.cross_entropy
    monkeypatch.setattr(trainer, "cross_entropy", lambda *a, **k: noted(losses, loss(*a, **k)))
    run.finish(tmp_path / "checkpoint")
    assert np.mean(losses[-10:]) < 0.9 * np.mean(losses[:5])


def noted(values, tensor):
    values.append(tensor.item())
    return tensor


def test_an_unfinished_checkpoint_of_another_run_and_other_files_are_left_alone(photos, tmp_path):
    def stop_halfway(stage, share):
        if stage.startswith("Training") and share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_of(photos, TrainingOptions(True, 2), report=stop_halfway).finish(
            tmp_path / "checkpoint"
        )
    (tmp_path / "notes").write_text("mine")
    for name, message in (
        ("checkpoint", "other photos or settings"),
        ("notes", "not a checkpoint"),
    ):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match=message):
            run_of(photos, TrainingOptions(True, 3)).finish(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("name", BACKBONES)
def test_the_schedules_are_those_of_section_5_1(name):
    with torch.device("meta"):
        schedule = TrainingOptions(from_scratch=True).schedule(timm.create_model(name))
    rates = [learning_rate_at(schedule, share) for share in (0, 0.5, 1)]
    expected = (256, [0.008, 0.004, 0]) if name in BACKBONES[:2] else (128, [0.0001] * 3)
    assert (schedule.epochs, schedule.batch, pytest.approx(rates)) == (300, *expected)


@pytest.mark.slow
@DEVICES
@pytest.mark.parametrize("name", BACKBONES)
def test_each_of_the_papers_backbones_trains_loads_runs_fast_and_is_evaluated(
    photos, drive, tmp_path, name, device
):
    source = NetworkSource(name, size=32, training=TrainingOptions(True, epochs=1))
    train_model(photos, tmp_path / "model", source, device=device)
    for index, step in enumerate(drive[::6]):
        (home := tmp_path / ("known" if step.known else "new") / step.scene).mkdir(
            0o777, True, True
        )
        Image.fromarray(step.frame).save(home / f"{index}.png")
    sets = tmp_path / "known", [tmp_path / "new"]
    summary = evaluate_model(tmp_path / "model", *sets, tmp_path / "out", quick=True, device=device)
    assert summary.runtime.startswith("OpenVINO" if device == "cpu" else "CUDA graph")
    assert summary.backbone.startswith(name)
    assert 0 <= summary.comparisons[0].scores["MSP"].metrics["auroc_known_unknown"].value <= 1


@given(st.lists(st.integers(10, 40), min_size=2, max_size=4), st.integers(1, 12), st.booleans())
def test_every_class_keeps_photos_on_both_sides(counts, group_count, across_classes):
    labels = np.repeat(np.arange(len(counts)), counts)
    groups = np.random.default_rng(0).geometric(1 / group_count, len(labels))
    groups = groups if across_classes else groups + 1000 * labels
    held = held_photos(labels, groups, 0)
    assert (np.bincount(labels[held], minlength=len(counts)) >= 5).all()
    assert set(labels[~held]) == set(labels)


def test_groups_of_like_size_are_held_out_whole():
    labels, groups = np.repeat([0, 1], 100), np.arange(200) // 10
    held = held_photos(labels, groups, 0)
    assert set(groups[held]).isdisjoint(groups[~held])
    assert np.bincount(labels[held]).tolist() == [40, 40]
