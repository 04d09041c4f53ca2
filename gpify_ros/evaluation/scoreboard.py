"""Every row of the paper's tables 1 to 4, with Mahalanobis++, max logit and the default recipe."""

from functools import partial

import safetensors.torch
import torch
from torch import Tensor

from gpify_ros.confidence.bank import Bank
from gpify_ros.confidence.evidence import Goal, Reference
from gpify_ros.confidence.examples import Examples
from gpify_ros.confidence.paper import PaperGPify, share_no_likelier
from gpify_ros.confidence.paper_recipe import fit_flow
from gpify_ros.confidence.recipe import fit_default
from gpify_ros.confidence.scorer import GPify
from gpify_ros.confidence.scores import Scorer, gpify
from gpify_ros.evaluation.baselines import Baselines, log_doubt, sirc
from gpify_ros.model.folder import StoredModel
from gpify_ros.model.model import Model
from gpify_ros.progress import Report

GPIFY_ROWS = {
    Reference.TRAIN: "GPify paper, train",
    Reference.STD_1: "GPify paper, std=1",
    Reference.OPTIMISED: "GPify paper, optimised",
    None: "GPify default",
}


class Scoreboard:
    """Scores final features and logits. A recipe that the model lacks is fitted on its bank."""

    def __init__(
        self,
        bank: Bank,
        own: Scorer | None,
        *,
        quick: bool,
        seed: int,
        device: torch.device,
        report: Report,
    ) -> None:
        """`quick` leaves out the paper's flow where it would have to be fitted."""
        self._baselines = Baselines(bank)
        self._paper = own if isinstance(own, PaperGPify) else None
        if self._paper is None and not quick:
            fitting = partial(report, "Fitting the paper's flow")
            self._paper = fit_flow(bank.features, bank.logits, bank.right, seed, device, fitting)
        self.default = None
        if not isinstance(own, GPify):
            rows = Examples(bank.features[:, None], bank.labels, bank.logits.shape[1], bank.logits)
            fitting = partial(report, "Fitting the default recipe")
            self.default = fit_default(rows, Goal(), seed, fitting)[0]

    @staticmethod
    def of(stored: StoredModel, model: Model, *, quick: bool, report: Report) -> "Scoreboard":
        bank, seed = Bank(**safetensors.torch.load(stored.parts["bank"])), stored.manifest.seed
        return Scoreboard(
            bank, model.scorer, quick=quick, seed=seed, device=model.device, report=report
        )

    def __call__(self, z: Tensor, logits: Tensor) -> dict[str, Tensor]:
        rows = self._baselines(z, logits)
        if self._paper:
            log_likelihood, exact = self._paper.log_likelihood(z).double(), logits.double()
            on_known = self._paper.reference_set(Reference.TRAIN).double()
            rows["SIRC(MSP, NF)"] = sirc(log_doubt(exact), log_likelihood, on_known)
            rows["NF"] = log_likelihood
            for reference in Reference:
                pr = share_no_likelier(self._paper.reference_set(reference), log_likelihood)
                rows[GPIFY_ROWS[reference]] = gpify(exact.softmax(-1), pr).amax(-1)
        if self.default:
            rows[GPIFY_ROWS[None]] = self.default(z, logits).confidence
        return rows
