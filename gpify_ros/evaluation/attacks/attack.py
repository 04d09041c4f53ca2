"""Attacks a model and spoils its photos, and writes the table and the report."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import astuple, dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch

from gpify_ros.destination import check_outside
from gpify_ros.errors import InputError
from gpify_ros.evaluation.attacks.attacker import ACCEPTED, MISCLASSIFIED, SURE, Attacker
from gpify_ros.evaluation.attacks.faults import FAULTS, STRENGTHS
from gpify_ros.evaluation.attacks.tally import Outcome, Tally
from gpify_ros.evaluation.scoreboard import Scoreboard
from gpify_ros.evaluation.trial import gather_trial
from gpify_ros.images.photos import read_photo
from gpify_ros.model.bim import Budget, bim
from gpify_ros.model.devices import falls_back_to_cpu
from gpify_ros.model.folder import read_model
from gpify_ros.model.framing import framed, squared
from gpify_ros.model.model import Model
from gpify_ros.progress import Report, tracked
from gpify_ros.reports.folder import ReportFolder
from gpify_ros.reports.pages import render
from gpify_ros.reports.tables import write_csv

TABLE = "attack.csv"
SECTIONS = {
    "fgsm": "FGSM against softmax",
    "bim": "BIM against softmax",
    "adaptive": "BIM against GPify",
    "faults": "Camera faults",
}
_Tallies = dict[tuple[str, str], Tally]


@dataclass(frozen=True)
class AttackSummary:
    format: str
    model_id: str
    threshold: float
    budget: Budget
    attacked: int
    """The clean photos that the model gets right."""
    clean: Outcome
    fgsm: list[Outcome]
    bim: list[Outcome]
    adaptive: list[Outcome]
    faults: list[Outcome]


@falls_back_to_cpu
def attack_model(
    folder: Path,
    known: Path,
    output: Path,
    *,
    budget: Budget,
    max_photos: int,
    tests: Collection[str] = tuple(SECTIONS),
    paper_flow: bool = False,
    device: str = "auto",
    report: Report = lambda stage, share: None,
) -> AttackSummary:
    if strays := set(tests) - SECTIONS.keys():
        raise InputError(f"there is no test {min(strays)}: give {', '.join(SECTIONS)}")
    stored = read_model(folder)
    check_outside(output, known)
    files = ReportFolder(output, "attack", [TABLE])
    trial = gather_trial(known, [], stored.manifest.classes, report, stored.trained_on)
    model = Model(stored, device, fast=True, bulk=True)
    board = Scoreboard.of(stored, model, quick=not paper_flow, report=report)
    random = np.random.default_rng(0)
    chosen = random.permutation(len(trial.paths))[:max_photos]
    attacker = Attacker(model.backbone, model.scorer, model.device)
    batches = np.array_split(chosen, -(-len(chosen) // attacker.batch))
    clean, tallies = Tally(), defaultdict[tuple[str, str], Tally](Tally)
    for batch in tracked(batches, len(batches), "Attacking", report):
        frames = [
            framed(read_photo(trial.paths[i]), stored.manifest.preprocessing)[0] for i in batch
        ]
        labels = trial.labels[batch].tolist()
        clean.add(frames, labels, model, board)
        faults = FAULTS if "faults" in tests else {}
        for (name, fault), (degree, strength) in product(faults.items(), STRENGTHS.items()):
            spoiled = [fault(frame, strength, random) for frame in frames]
            tallies["faults", f"{name}, {degree}"].add(spoiled, labels, model, board)
        right = np.flatnonzero(clean.right[-len(batch) :])
        victims = [(frames[index], labels[index]) for index in right]
        for key, images, truths in _snapshots(attacker, model, victims, budget, tests):
            tallies[key].add(images, truths, model, board)

    def outcomes(section: str, *names: str) -> list[Outcome]:
        return [tallies[section, name].outcome(name, clean) for name in names if section in tests]

    summary = AttackSummary(
        *(files.format, model.model_id, model.threshold, budget, sum(clean.right)),
        clean=clean.outcome("clean", clean),
        fgsm=outcomes("fgsm", MISCLASSIFIED),
        bim=outcomes("bim", MISCLASSIFIED, *SURE),
        adaptive=outcomes("adaptive", ACCEPTED),
        faults=outcomes("faults", *(name for section, name in tallies if section == "faults")),
    )
    with files.staged() as staged:
        write_csv(staged / TABLE, _rows(summary))
        page = render(__package__, summary=summary, sections=SECTIONS, tallies=tallies, clean=clean)
        files.write(staged, summary, page)
    return summary


def _snapshots(
    attacker: Attacker,
    model: Model,
    victims: list[tuple[np.ndarray, int]],
    budget: Budget,
    tests: Collection[str],
) -> Iterator[tuple[tuple[str, str], list[np.ndarray], list[int]]]:
    if not victims:
        return
    resized = [squared(frame, model.manifest.preprocessing.size) for frame, _ in victims]
    pixels = torch.from_numpy(np.stack(resized)).to(model.device)
    labels = torch.tensor([label for _, label in victims], device=model.device)
    attacks = {
        "fgsm": (attacker.misclassify, Budget(budget.limit, budget.limit, 1)),
        "bim": (attacker.fool_softmax, budget),
    }
    if model.threshold <= 1:
        attacks["adaptive"] = (attacker.fool_gpify, budget)
    for section, (look, allowed) in attacks.items():
        if section not in tests:
            continue
        for name, indices, images in bim(look, pixels, labels, allowed):
            yield (section, name), list(images.cpu().numpy()), labels[indices].tolist()


def _rows(summary: AttackSummary) -> Iterator[list[object]]:
    scores = list(summary.clean.auroc)
    yield ["test", "name", "count", "accepted", "wrongly_accepted", *(f"AUROC {s}" for s in scores)]
    for section in SECTIONS:
        for outcome in getattr(summary, section):
            yield [section, *astuple(outcome)[:-1], *map(outcome.auroc.get, scores)]
