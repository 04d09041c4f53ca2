import json
from functools import partial

import foolbox
import numpy as np
import pytest
import torch
from devices import DEVICES
from PIL import Image
from torch.nn.functional import cross_entropy

from gpify_ros import InputError, Model
from gpify_ros.evaluation.attack import FAULTS, STRENGTHS, Attacker, attack_model
from gpify_ros.images.preprocessing import resize_square
from gpify_ros.model.bim import AttackState, Budget, bim


@pytest.fixture(scope="module")
def victims(drive):
    frames = [drive[index].frame for index in (0, 16)]
    pixels = torch.from_numpy(np.stack([resize_square(frame, 224) for frame in frames]))
    return pixels, torch.tensor([0, 1])


@pytest.mark.parametrize(("step", "iterations"), [(1, 12), (8, 1)])
def test_bim_and_fgsm_are_foolboxs(step, iterations):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = (
            torch.nn.Flatten(),
            torch.nn.Linear(48, 32),
            torch.nn.Tanh(),
            torch.nn.Linear(32, 3),
        )
        network, pixels = torch.nn.Sequential(*layers).eval(), torch.randint(256, (20, 4, 4, 3))
    labels, looks = torch.arange(20) % 3, []

    def look(shown, truth):
        looks.append(shown)
        objective = cross_entropy(network(shown / 255), truth, reduction="none")
        return AttackState(objective, {"last": torch.full((20,), len(looks) > iterations)})

    ((_, _, ours),) = bim(look, pixels, labels, Budget(step, 8, iterations))
    attack = foolbox.attacks.LinfBasicIterativeAttack(abs_stepsize=step / 255, steps=iterations)
    oracle = foolbox.PyTorchModel(network, (0, 1), device="cpu")
    theirs = attack(oracle, pixels / 255, labels, epsilons=8 / 255)[1]
    assert torch.equal(ours, (255 * theirs).round().byte())


@DEVICES
def test_each_snapshot_is_within_the_budget_and_does_to_the_model_what_its_name_says(
    ground_folder, victims, device
):
    model, (pixels, labels) = Model.load(ground_folder, device, fast=False), victims
    attacker, found = Attacker(model.backbone, model.scorer, model.device), set()
    for look, step in ((attacker.fool_softmax, 1.5), (partial(attacker.fool_gpify, model.rule), 1)):
        snapshots = bim(look, pixels.to(device), labels.to(device), Budget(step, 16.9, 40))
        for name, indices, images in snapshots:
            for index, image in zip(indices.tolist(), images.cpu(), strict=True):
                assert (image.int() - pixels[index]).abs().max() <= 16
                result = model(image.numpy())
                assert result.class_id != labels[index]
                assert result.accepted or name != "accepted"
                assert result.softmax_probability > 0.9 or "softmax" not in name
                found.add(name)
    assert found >= {"misclassified", "softmax over 90%", "accepted"}


@pytest.mark.parametrize("name", FAULTS)
def test_a_stronger_fault_changes_a_frame_more_and_any_size_works(name, drive):
    frame, fault = drive[8].frame, FAULTS[name]
    spoiled = [fault(frame, s, np.random.default_rng(0)) for s in STRENGTHS.values()]
    changes = [np.abs(each.astype(int) - frame).mean() for each in spoiled]
    assert 0 < changes[0] < changes[1] < changes[2]
    tiny = fault(frame[:1, :3], 1, np.random.default_rng(0))
    assert (tiny.shape, tiny.dtype) == ((1, 3, 3), np.uint8)


def test_a_budget_given_as_a_share_is_refused():
    with pytest.raises(InputError, match="give grey levels"):
        Budget(1 / 255, 16 / 255)


def test_the_summary_and_the_page_hold_every_snapshot(ground_folder, drive, tmp_path, browser):
    for index in (0, 16, 32):
        (home := tmp_path / "known" / drive[index].scene).mkdir(parents=True)
        Image.fromarray(drive[index].frame).save(home / "1.png")
    budget = Budget(iterations=5)
    attack_model(ground_folder, tmp_path / "known", tmp_path / "out", budget=budget, max_photos=9)
    summary = json.loads((tmp_path / "out/attack.json").read_text())
    counts = [snapshot["count"] for snapshot in summary["bim"]]
    assert summary["attacked"] == 3 >= counts[0] > 0
    assert counts == sorted(counts, reverse=True)
    assert summary["bim"][0]["auroc"].keys() > {"in_distribution_probability", "KNN", "ViM"}
    severe = [each for each in summary["faults"] if each["name"] == "darkness, severe"]
    assert [(each["accepted"], each["auroc"]["confidence"]) for each in severe] == [(0, 1)]
    page = browser(tmp_path / "out/report.html")
    assert page.locator("img").count() > 3 + 21
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
