"""The scores that the paper compares GPify with (sections 3.4 and 5.4), and Mahalanobis++.

Each is signed so that higher means more confident, and is computed in float64. `z` is the
backbone's final feature.
"""

from collections.abc import Callable
from functools import partial

import torch
from sklearn.covariance import ledoit_wolf
from torch import Tensor
from torch.nn.functional import normalize, softplus

from gpify_ros.confidence.density import class_means
from gpify_ros.confidence.evidence import Goal, Reference
from gpify_ros.confidence.examples import Examples, FeatureBank
from gpify_ros.confidence.paper_recipe import fit_flow
from gpify_ros.confidence.recipe import GPify
from gpify_ros.confidence.scorer import Scorer, gpify, share_no_likelier
from gpify_ros.model.model import Model
from gpify_ros.parallel import ProgressCallback

NEIGHBOUR = 10
_TINY = 1e-300

GPIFY_ROWS = {
    Reference.TRAIN: "GPify paper, train",
    Reference.STD_1: "GPify paper, std=1",
    Reference.OPTIMISED: "GPify paper, optimised",
    None: "GPify default",
}


def entropy(logits: Tensor) -> Tensor:
    log_softmax = logits.log_softmax(-1)
    return -(log_softmax.exp() * log_softmax).sum(-1)


def log_doubt(logits: Tensor) -> Tensor:
    """`log(1 - MSP)`, which stays exact where MSP rounds to 1."""
    return logits.sort(-1).values[..., :-1].logsumexp(-1) - logits.logsumexp(-1)


def sirc(log_gap: Tensor, second: Tensor, second_on_known: Tensor) -> Tensor:
    """`-log(-SIRC)`, which ranks as SIRC does. `log_gap` is `log(s1_max - s1)`."""
    spread = second_on_known.std(correction=0).clamp(min=1e-12)
    return -log_gap - softplus((second_on_known.mean() - 3 * spread - second) / spread)


class Baselines:
    """Fitted on a model's bank of training features."""

    def __init__(self, bank: FeatureBank) -> None:
        z = bank.features.double()
        self._origin = bank.origin.double()
        centred = z - self._origin
        self._minor = torch.linalg.eigh(centred.T @ centred)[1][:, : z.shape[1] - z.shape[1] // 4]
        self._units = normalize(z)
        self._mahalanobis = _mahalanobis(self._units, bank.labels)
        # A photo in the bank is its own nearest neighbour.
        self._on_known = self._from_features(z, NEIGHBOUR + 1)
        largest = bank.logits.double().amax(-1).mean()
        self._alpha = largest / (-self._on_known["Residual"].mean()).clamp(min=1e-12)

    def __call__(self, z: Tensor, logits: Tensor) -> dict[str, Tensor]:
        z, logits = z.double(), logits.double()
        softmax, energy = logits.softmax(-1), logits.logsumexp(-1)
        seconds = self._from_features(z, NEIGHBOUR)
        spread = entropy(logits)
        gaps = {"MSP": log_doubt(logits), "-H": spread.clamp(min=_TINY).log()}
        return {
            "MSP": softmax.amax(-1),
            "Entropy": -spread,
            "Max logit": logits.amax(-1),
            "Energy": energy,
            **seconds,
            "ViM": energy + self._alpha * seconds["Residual"],
            "GradNorm": (softmax - 1 / logits.shape[-1]).abs().sum(-1) * seconds["L1"],
            "Mahalanobis++": -self._mahalanobis(normalize(z)),
            **{
                f"SIRC({first}, {second})": sirc(gap, values, self._on_known[second])
                for first, gap in gaps.items()
                for second, values in seconds.items()
            },
        }

    def _from_features(self, z: Tensor, neighbour: int) -> dict[str, Tensor]:
        """The three scores that SIRC combines with softmax."""
        cosines = (normalize(z) @ self._units.T).topk(min(neighbour, len(self._units))).values
        return {
            "L1": z.abs().sum(-1),
            "Residual": -((z - self._origin) @ self._minor).norm(dim=-1),
            "KNN": 2 * cosines[:, -1] - 2,
        }


def _mahalanobis(units: Tensor, labels: Tensor) -> Callable[[Tensor], Tensor]:
    """The squared distance to the nearest class.

    The covariance is Ledoit and Wolf's, because there may be fewer photos than dimensions.
    """
    means, _ = class_means([(units, labels)], int(labels.max()) + 1)
    covariance = torch.tensor(ledoit_wolf((units - means[labels]).numpy(), assume_centered=True)[0])
    variances, axes = torch.linalg.eigh(covariance)
    whitening = axes / variances.clamp(min=1e-12).sqrt()
    centres = means[labels.unique()] @ whitening
    return lambda rows: torch.cdist(rows @ whitening, centres).amin(-1).square()


class ScoreTable:
    """Scores final features and logits. A recipe that the model lacks is fitted on its bank."""

    def __init__(
        self,
        bank: FeatureBank,
        own: Scorer | None,
        *,
        quick: bool,
        seed: int,
        device: torch.device,
        report: ProgressCallback,
    ) -> None:
        """`quick` leaves out the paper's flow where it would have to be fitted."""
        self._baselines = Baselines(bank)
        self._paper = own if own and own.reference_sets() else None
        self.default: GPify | None = None
        if own is None or self._paper:
            rows = Examples(bank.features[:, None], bank.labels, bank.logits.shape[1], bank.logits)
            self.default = GPify.from_examples(rows, Goal(), seed)
        if self._paper is None and not quick:
            fitting = partial(report, "Fitting the paper's flow")
            self._paper = fit_flow(bank.features, bank.logits, bank.right, seed, device, fitting)

    @staticmethod
    def of(
        model: Model, bank: FeatureBank, *, quick: bool, report: ProgressCallback
    ) -> "ScoreTable":
        seed = model.manifest.seed
        return ScoreTable(
            bank, model.scorer, quick=quick, seed=seed, device=model.device, report=report
        )

    def __call__(self, z: Tensor, logits: Tensor) -> dict[str, Tensor]:
        rows = self._baselines(z, logits)
        if self._paper:
            log_likelihood, exact = (
                self._paper.logits_and_log_likelihood(z)[1].double(),
                logits.double(),
            )
            sets = self._paper.reference_sets()
            on_known = sets[Reference.TRAIN].double()
            rows["SIRC(MSP, NF)"] = sirc(log_doubt(exact), log_likelihood, on_known)
            rows["NF"] = log_likelihood
            for reference in Reference:
                pr = share_no_likelier(sets[reference], log_likelihood)
                rows[GPIFY_ROWS[reference]] = gpify(exact.softmax(-1), pr).amax(-1)
        if self.default:
            rows[GPIFY_ROWS[None]] = self.default(z, logits).confidence
        return rows
