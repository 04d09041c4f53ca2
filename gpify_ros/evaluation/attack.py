"""Attacks a model with its own weights, spoils its photos, and writes the report."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import astuple, dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from gpify_ros.confidence.scorer import Scorer
from gpify_ros.decision import DecisionRule, Result, Roi, Status
from gpify_ros.destination import check_outside
from gpify_ros.errors import InputError
from gpify_ros.evaluation.baselines import ScoreTable
from gpify_ros.evaluation.eval_set import load_eval_set, score_batch
from gpify_ros.images.photos import read_photo
from gpify_ros.images.preprocessing import contrast, crop_frame, resize_square
from gpify_ros.model.backbone import Backbone
from gpify_ros.model.bim import AttackState, Budget, bim
from gpify_ros.model.model import Model
from gpify_ros.model.scenes import stored_bank
from gpify_ros.model.store import read_model
from gpify_ros.parallel import ProgressCallback, threaded_map, tracked
from gpify_ros.reports import ReportFolder, render, thumbnail, write_csv
from gpify_ros.runtimes.devices import falls_back_to_cpu

MAX_BATCH = {"cpu": 8, "cuda": 64}
# For what a batch keeps until its backward pass. On a Jetson, running out ends the process.
BATCH_BYTES = 2**30
MISCLASSIFIED, ACCEPTED = "misclassified", "accepted"
SURE = {"softmax over 90%": 0.9, "softmax over 95%": 0.95, "softmax over 99%": 0.99}

FIELDS = ("confidence", "in_distribution_probability", "log_likelihood", "softmax_probability")
EXAMPLES = 4

STRENGTHS = {"mild": 0.25, "medium": 0.5, "severe": 1.0}
Fault = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


class Attacker:
    def __init__(self, backbone: Backbone, scorer: Scorer, device: torch.device) -> None:
        self.backbone = deepcopy(backbone).to(device)
        self._scorer = deepcopy(scorer).to(device)
        self.batch = max(1, min(MAX_BATCH[device.type], BATCH_BYTES // _activation_bytes(backbone)))
        """How many images to attack at once."""

    def fool_softmax(self, pixels: Tensor, labels: Tensor) -> AttackState:
        """The paper's attack, which knows nothing of the flow."""
        logits, _ = self._scorer.logits_and_log_likelihood(self.backbone(pixels))
        wrong, softmax = logits.argmax(-1) != labels, logits.softmax(-1).amax(-1)
        sure = {name: wrong & (softmax > level) for name, level in SURE.items()}
        return AttackState(
            cross_entropy(logits, labels, reduction="none"), {MISCLASSIFIED: wrong} | sure
        )

    def misclassify(self, pixels: Tensor, labels: Tensor) -> AttackState:
        objective, reached = self.fool_softmax(pixels, labels)
        return AttackState(objective, {MISCLASSIFIED: reached[MISCLASSIFIED]})

    def fool_gpify(self, rule: DecisionRule, pixels: Tensor, labels: Tensor) -> AttackState:
        """Raises the best wrong class's softmax and `Pr` together, until the rule accepts it."""
        scorer = self._scorer
        logits, log_likelihood = scorer.logits_and_log_likelihood(self.backbone(pixels))
        scores = scorer.scores(logits, log_likelihood, scorer.grain_of(pixels))
        # A class that is never accepted is no aim.
        vetoed = torch.from_numpy(rule.class_vetoes > 0).to(labels.device)
        aims = logits.log_softmax(-1).masked_fill(vetoed, -torch.inf)
        best_wrong = aims.scatter(1, labels[:, None], -torch.inf).amax(-1)
        objective = best_wrong + logsigmoid(scorer.pr_log_odds(scores.log_likelihood))
        contrasts = [contrast(image) for image in pixels.detach().byte().cpu().numpy()]
        accepted = torch.from_numpy(rule.decide(scores.arrays(), contrasts) == Status.ACCEPTED)
        return AttackState(
            objective, {ACCEPTED: accepted.to(labels.device) & (scores.class_id != labels)}
        )


def _activation_bytes(backbone: Backbone) -> int:
    """What autograd keeps for one image, besides the weights."""
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    size = backbone.preprocessing.size
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda kept: kept):
        backbone(torch.zeros(1, size, size, 3, requires_grad=True))
    weights = {weight.untyped_storage().data_ptr() for weight in backbone.parameters()}
    return max(1, sum(size for address, size in sizes.items() if address not in weights))


@dataclass(frozen=True)
class Outcome:
    name: str
    count: int
    accepted: float | None
    """The share that the model accepts. None, as the next, if there are no images."""
    wrongly_accepted: float | None
    auroc: dict[str, float]
    """Of clean photos against these, by field of the message and by score."""


@dataclass
class ImageScores:
    columns: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    accepted: list[bool] = field(default_factory=list)
    right: list[bool] = field(default_factory=list)
    examples: list[tuple[str, Result, str]] = field(default_factory=list)
    """A picture, its result and its true class."""

    def add(
        self, images: Sequence[np.ndarray], labels: Sequence[int], model: Model, board: ScoreTable
    ) -> None:
        """The images are already cut to what the model sees."""
        crops = ([(image, Roi())] for image in images)
        predicted = list(threaded_map(model.predict_crops, crops, model.runtime.workers))
        results, features = [each[0] for each, _ in predicted], [each[0] for _, each in predicted]
        for name in FIELDS:
            self.columns[name] += [getattr(result, name) for result in results]
        for name, values in score_batch(
            model, board, results, torch.tensor(np.stack(features))
        ).items():
            self.columns[name] += values.tolist()
        for image, result, label in zip(images, results, labels, strict=True):
            self.accepted.append(result.accepted)
            self.right.append(result.class_id == label)
            if len(self.examples) < EXAMPLES:
                self.examples.append((thumbnail(image, 224), result, model.classes[label]))

    def outcome(self, name: str, clean: "ImageScores") -> Outcome:
        if not self.accepted:
            return Outcome(name, 0, None, None, {})
        accepted, right = np.array(self.accepted), np.array(self.right)
        is_clean = [True] * len(clean.accepted) + [False] * len(accepted)
        auroc = {
            score: float(roc_auc_score(is_clean, clean.columns[score] + values))
            for score, values in self.columns.items()
        }
        shares = float(accepted.mean()), float((accepted & ~right).mean())
        return Outcome(name, len(accepted), *shares, auroc)


TABLE = "attack.csv"
SECTIONS = {
    "fgsm": "FGSM against softmax",
    "bim": "BIM against softmax",
    "adaptive": "BIM against GPify",
    "faults": "Camera faults",
}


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
    report: ProgressCallback = lambda stage, share: None,
) -> AttackSummary:
    if strays := set(tests) - SECTIONS.keys():
        raise InputError(f"there is no test {min(strays)}: give {', '.join(SECTIONS)}")
    stored = read_model(folder)
    check_outside(output, known)
    files = ReportFolder(output, "attack", [TABLE])
    eval_set = load_eval_set(known, [], stored.manifest.classes, report, stored.trained_on)
    model = Model(stored, device, fast=True, bulk=True)
    board = ScoreTable.of(model, stored_bank(stored), quick=not paper_flow, report=report)
    random = np.random.default_rng(0)
    chosen = random.permutation(len(eval_set.paths))[:max_photos]
    attacker = Attacker(model.backbone, model.scorer, model.device)
    batches = np.array_split(chosen, -(-len(chosen) // attacker.batch))
    clean, scored = ImageScores(), defaultdict[tuple[str, str], ImageScores](ImageScores)
    for batch in tracked(batches, len(batches), "Attacking", report):
        frames = [
            crop_frame(read_photo(eval_set.paths[i]), stored.manifest.preprocessing)[0]
            for i in batch
        ]
        labels = eval_set.labels[batch].tolist()
        clean.add(frames, labels, model, board)
        faults = FAULTS if "faults" in tests else {}
        for (name, fault), (degree, strength) in product(faults.items(), STRENGTHS.items()):
            spoiled = [fault(frame, strength, random) for frame in frames]
            scored["faults", f"{name}, {degree}"].add(spoiled, labels, model, board)
        right = np.flatnonzero(clean.right[-len(batch) :])
        victims = [(frames[index], labels[index]) for index in right]
        for key, images, truths in _snapshots(attacker, model, victims, budget, tests):
            scored[key].add(images, truths, model, board)

    def outcomes(section: str, *names: str) -> list[Outcome]:
        return [scored[section, name].outcome(name, clean) for name in names if section in tests]

    summary = AttackSummary(
        *(files.format, model.model_id, model.threshold, budget, sum(clean.right)),
        clean=clean.outcome("clean", clean),
        fgsm=outcomes("fgsm", MISCLASSIFIED),
        bim=outcomes("bim", MISCLASSIFIED, *SURE),
        adaptive=outcomes("adaptive", ACCEPTED),
        faults=outcomes("faults", *(name for section, name in scored if section == "faults")),
    )
    with files.staged() as staged:
        write_csv(staged / TABLE, _rows(summary))
        page = render("attack", summary=summary, sections=SECTIONS, scored=scored, clean=clean)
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
    resized = [resize_square(frame, model.manifest.preprocessing.size) for frame, _ in victims]
    pixels = torch.from_numpy(np.stack(resized)).to(model.device)
    labels = torch.tensor([label for _, label in victims], device=model.device)
    attacks = {
        "fgsm": (attacker.misclassify, Budget(budget.limit, budget.limit, 1)),
        "bim": (attacker.fool_softmax, budget),
    }
    if model.threshold <= 1:
        attacks["adaptive"] = (partial(attacker.fool_gpify, model.rule), budget)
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


def blur(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(rgb, (0, 0), 0.04 * strength * min(rgb.shape[:2]))


def motion(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    length = 1 + round(0.2 * strength * min(rgb.shape[:2]))
    return cv2.blur(rgb, (length, 1) if random.random() < 0.5 else (1, length))


def darkness(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Down to six stops, over a sensor's own noise."""
    return _bytes(rgb / 64**strength + random.normal(0, 1.5, rgb.shape))


def glare(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    down, across = np.ogrid[0 : 1 : rgb.shape[0] * 1j, 0 : 1 : rgb.shape[1] * 1j]
    away = (down - random.uniform(0.2, 0.8)) ** 2 + (across - random.uniform(0.2, 0.8)) ** 2
    return _bytes(rgb + 400 * np.exp(-away / (0.5 * strength) ** 2)[..., None])


def noise(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return _bytes(rgb + random.normal(0, 80 * strength, rgb.shape))


def jpeg(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    quality = [cv2.IMWRITE_JPEG_QUALITY, round(50 / 25**strength)]
    packed = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), quality)[1]
    return cv2.cvtColor(np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)


def covered_lens(rgb: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Something dark and out of focus, over up to 80% of the frame from one side."""
    axis = int(random.integers(2))
    position = np.linspace(0, 1, rgb.shape[axis])[:: random.choice((-1, 1))]
    light = np.clip((position - 0.8 * strength) / 0.1 + 0.5, 0.03, 1)
    return _bytes(rgb * np.expand_dims(light, (1 - axis, 2)))


def _bytes(levels: np.ndarray) -> np.ndarray:
    return np.asarray(levels.round().clip(0, 255), np.uint8)


FAULTS: dict[str, Fault] = {
    fault.__name__.replace("_", " "): fault
    for fault in (blur, motion, darkness, glare, noise, jpeg, covered_lens)
}
