"""What a recipe is, the default one, and `GPify.fit`. See docs/method.md."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import cross_entropy

from gpify_ros.confidence.cross_validation import (
    DensityFit,
    DensitySettings,
    HeldOut,
    cross_validate,
    seeded,
    torch_defaults,
)
from gpify_ros.confidence.evidence import Evidence, Goal, Reference
from gpify_ros.confidence.examples import (
    Examples,
    FeatureBank,
    are_probabilities,
    refuse_percentages,
)
from gpify_ros.confidence.grain import Grain
from gpify_ros.confidence.scorer import MixtureScorer, Scorer
from gpify_ros.confidence.threshold import estimate_threshold
from gpify_ros.decision import ACCEPTS_NOTHING, DecisionRule, Status, highest_accepting_threshold
from gpify_ros.errors import InputError

_log = logging.getLogger(__name__)
# Real frames differ more than held-out photos do, and a saturated softmax cannot rank them.
LABEL_SMOOTHING = 0.05
# However remote the pseudo-unknowns are, a real unknown may be nearer. So none counts as further
# below the known photos' median than this many times their 5th percentile is, plus one nat.
FENCE = 4

GrainFitter = Callable[[MixtureScorer], Grain | None]


class HeldOutPhotos(NamedTuple):
    """What a fit that never saw these photos makes of them."""

    photos: Tensor
    """Their numbers. Those of the unknown photos follow those of the known ones."""
    logits: Tensor
    log_likelihood: Tensor


@dataclass(frozen=True)
class FittedRecipe:
    scorer: Scorer
    bank: FeatureBank
    known: HeldOutPhotos
    unknowns: Sequence[HeldOutPhotos]
    """Sets of pseudo-unknowns, and the user's own unknowns if there are any."""

    def choose_threshold(
        self,
        examples: Examples,
        goal: Goal,
        rule: DecisionRule | None = None,
        contrast: np.ndarray | None = None,
        grain: Tensor | None = None,
    ) -> tuple[float, Evidence]:
        """`contrast` and `grain` hold a value for each photo, where the pixels are at hand."""
        deciding = rule or DecisionRule.for_classes(self.scorer.has_photos.numpy())

        def decided(held: HeldOutPhotos) -> tuple[dict[str, np.ndarray], np.ndarray]:
            own_grain = None if grain is None else grain[held.photos]
            scores = self.scorer.scores(held.logits, held.log_likelihood, own_grain).arrays()
            own_contrast = np.inf if contrast is None else contrast[held.photos.numpy()]
            status = deciding.decide(scores, own_contrast)
            return scores, highest_accepting_threshold(scores["confidence"], status)

        scores, known = decided(self.known)
        threshold, evidence = estimate_threshold(
            known,
            scores["class_id"] == examples.labels[self.known.photos].numpy(),
            [decided(held)[1] for held in self.unknowns],
            examples.classes,
            goal,
            len(examples.unknown),
        )
        return threshold, evidence.with_pr(scores["in_distribution_probability"].tolist())


class Recipe(Protocol):
    """A way from labelled features to a scorer."""

    @property
    def reference(self) -> Reference | None:
        """The set that gives `Pr`, in the paper's recipe."""

    @property
    def raw_features(self) -> bool:
        """Whether it takes only each photo's own final feature, in float32."""

    def fit(
        self,
        examples: Examples,
        seed: int,
        report: Callable[[float], None] = ...,
        fit_grain: GrainFitter = ...,
    ) -> FittedRecipe: ...


@dataclass(frozen=True)
class DefaultRecipe:
    density: DensitySettings = field(default_factory=DensitySettings)
    flow_stops: tuple[int, ...] = (20,)
    """With no unknowns to train against, more steps make every frame likelier, known or not."""
    flow_stops_against_unknowns: tuple[int, ...] = (20, 80, 320)
    prior_unknown: float = 0.5
    """Pr's prior. It is not the goal's share, so that a change of goal moves only the threshold."""
    reference = None
    raw_features = False

    # Callers often collect their features inside no_grad() or inference_mode(), and fit there too.
    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(
        self,
        examples: Examples,
        seed: int,
        report: Callable[[float], None] = lambda share_done: None,
        fit_grain: GrainFitter = lambda scorer: None,
    ) -> FittedRecipe:
        against = len(examples.unknown) and self.density.trains_against_unknowns
        stops = self.flow_stops_against_unknowns if against else self.flow_stops
        known, unknowns = cross_validate(examples, self.density, stops, seed, report)

        # The couplings stop where held-out likelihood best tells known from unknown.
        for_pr = unknowns[:-1] if len(examples.unknown) and not against else unknowns
        maps = [self._pr_map(known, for_pr, column) for column in range(len(stops))]
        stop = min(range(len(stops)), key=lambda column: maps[column].loss)

        everything = torch.ones_like(examples.labels, dtype=torch.bool)
        fit = DensityFit(examples, everything, self.density, seed)
        fit.fit_base(known.log_radii)
        next(fit.train_flow((stops[stop],), examples.unknown))
        labels = examples.labels[known.photos]
        build = partial(
            MixtureScorer,
            fit.whitening,
            fit.density,
            fit.has_photos,
            head=examples.head,
            logit_scale=fit_logit_scale(known.logits, labels) if examples.logits is None else 1.0,
            pr_slope=maps[stop].slope,
            pr_intercept=maps[stop].intercept,
        )
        scorer = build(grain=fit_grain(build()))
        held, *others = (
            HeldOutPhotos(
                each.photos, scorer.logit_scale * each.logits, each.log_likelihoods[:, stop]
            )
            for each in (known, *unknowns)
        )
        final = examples.final(examples.features)[known.photos]
        bank = FeatureBank.sampled(final, held.logits, labels, seed, examples.head)
        return FittedRecipe(scorer, bank, held, others)

    def _pr_map(self, known: HeldOut, unknowns: list[HeldOut], column: int) -> "Logistic":
        """Each set of unknowns weighs the same, however many photos it has."""
        sets = [rows.log_likelihoods[:, column] for rows in (known, *unknowns)]
        shares = [1 - self.prior_unknown] + [self.prior_unknown / len(unknowns)] * len(unknowns)
        weights = [torch.full_like(s, w / len(s)) for s, w in zip(sets, shares, strict=True)]
        values = torch.cat(sets)
        return fit_pr(values, torch.arange(len(values)) < len(sets[0]), torch.cat(weights))


class DecidedScores(NamedTuple):
    """`Scores`, and whether each row is accepted."""

    class_id: Tensor
    confidence: Tensor
    softmax_probability: Tensor
    in_distribution_probability: Tensor
    log_likelihood: Tensor
    class_confidences: Tensor
    accepted: Tensor
    margin: Tensor


class GPify(MixtureScorer):
    """Scores and accepts any network's features and logits. Make one with `GPify.fit`."""

    def __init__(self, dim: int | Sequence[int], classes: int) -> None:
        """`dim` may list the widths of several feature vectors that are laid end to end."""
        super().__init__(*self.empty_parts(dim if isinstance(dim, Sequence) else (dim,), classes))
        self.threshold = ACCEPTS_NOTHING
        self.evidence: Evidence | None = None
        self.takes_probabilities = False
        """Whether it was fitted on probabilities, and so expects them in place of logits."""
        self._warned_of_probabilities = False

    @staticmethod
    def fit(
        features: Any,
        logits: Any,
        labels: Any,
        groups: Any = None,
        *,
        max_risk: float = Goal.max_risk,
        unknown_share: float = Goal.unknown_share,
        seed: int = 0,
    ) -> "GPify":
        """Fit on a network's outputs for photos that it was not trained on.

        `features` is `(N, D)`, `logits` is `(N, C)` and `labels` holds `N` class numbers, as
        tensors or arrays. Probabilities or their logarithms may take the place of the logits. Rows
        that share a value in `groups`, such as their recording, are held out together.
        """
        with torch_defaults():
            examples = Examples.checked(features, logits, labels, groups)
            return GPify.from_examples(examples, Goal(max_risk, unknown_share), seed)

    @staticmethod
    def from_examples(examples: Examples, goal: Goal, seed: int) -> "GPify":
        fitted = DefaultRecipe().fit(examples, seed)
        with seeded(seed):
            scorer = GPify(examples.parts, examples.classes)
        scorer.load_state_dict(fitted.scorer.state_dict())
        scorer.threshold, scorer.evidence = fitted.choose_threshold(examples, goal)
        scorer.takes_probabilities = examples.from_probabilities
        return scorer

    def forward(self, features: Any, logits: Any = None) -> DecidedScores:  # type: ignore[override]
        """Score `(..., D)` features. Without `(..., C)` logits, its own head classifies."""
        features = self._rows("features", features, self.dim)
        # The threshold was set in float32, and half precision would move frames across it.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            own_logits, log_likelihood = self.logits_and_log_likelihood(features)
        logits = own_logits if logits is None else self._logits(logits)
        if logits.shape[:-1] != features.shape[:-1]:
            raise InputError("features and logits differ in number: give one row of each a photo")
        scores = self.scores(logits, log_likelihood)
        rule = DecisionRule.for_classes(self.has_photos.tolist(), threshold=self.threshold)
        accepted = torch.from_numpy(np.asarray(rule.decide(scores.arrays()) == Status.ACCEPTED))
        return DecidedScores(**scores._asdict(), accepted=accepted.to(logits.device))

    def _logits(self, values: Any) -> Tensor:
        outputs = self._rows("logits", values, self.classes)
        # One row of logits may sum to 1 by chance, and reading it as probabilities would make it
        # look surer than it is. Several rows do not.
        several = int(outputs.isfinite().all(-1).sum()) > 1
        if several:
            refuse_percentages(outputs)
        if not are_probabilities(outputs):
            if self.takes_probabilities and (outputs < torch.inf).all(-1).any():
                raise InputError(
                    "the scorer was fitted on probabilities, and these are not: give their softmax"
                )
            return outputs
        if self.takes_probabilities or several:
            return outputs.clamp(min=torch.finfo(outputs.dtype).tiny).log()
        if not self._warned_of_probabilities:
            self._warned_of_probabilities = True
            _log.warning(
                "A row of logits sums to 1. If the network gives probabilities, "
                "set scorer.takes_probabilities = True, or it will accept nothing."
            )
        return outputs

    def _rows(self, name: str, values: Any, width: int) -> Tensor:
        rows = self._tensor(values)
        if rows.dim() == 0 or rows.shape[-1] != width:
            raise InputError(f"{name} have shape {tuple(rows.shape)}: give rows of {width} values")
        return rows


class Logistic(NamedTuple):
    slope: float
    intercept: float
    loss: float


def fit_logit_scale(cosines: Tensor, labels: Tensor) -> float:
    """Temperature scaling."""

    def loss(log_scale: float) -> float:
        logits = cosines * math.exp(log_scale)
        return cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING).item()

    return math.exp(minimize_scalar(loss, bounds=(0, math.log(1000)), method="bounded").x)


def fit_pr(log_likelihood: Tensor, known: Tensor, weight: Tensor) -> Logistic:
    """Platt scaling with a slope that cannot be negative, so that less likely is never safer."""
    is_known = known.numpy()
    values = log_likelihood.double().numpy()
    low, typical = np.quantile(values[is_known], (0.05, 0.5))
    values = np.maximum(values, typical - FENCE * (typical - low) - 1)
    centre, spread = np.median(values), values.std() + 1e-9
    x = np.stack([(values - centre) / spread, np.ones_like(values)], axis=1)
    knowns, unknowns = is_known.sum(), (~is_known).sum()
    target = np.where(is_known, (knowns + 1) / (knowns + 2), 1 / (unknowns + 2))
    share = (weight / weight.sum()).numpy()

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = x @ line
        return share @ (np.logaddexp(0, z) - target * z), (share * (expit(z) - target)) @ x

    best = minimize(loss_and_gradient, [1.0, 0.0], jac=True, bounds=[(0.1, None), (None, None)])
    slope = best.x[0] / spread
    return Logistic(float(slope), float(best.x[1] - slope * centre), float(best.fun))
