"""GPify and a Gaussian process, fitted on the same points."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from gpify_ros.confidence.cross_validation import seeded
from gpify_ros.confidence.paper_recipe import fit_flow
from gpify_ros.confidence.scorer import SAMPLES, PaperScorer, gpify, share_no_likelier


def gaussian_process(x: np.ndarray, labels: np.ndarray, length: float) -> GaussianProcessClassifier:
    """With the paper's squared exponential kernel, and each class against the rest."""
    return GaussianProcessClassifier(100 * RBF(length), optimizer=None).fit(x, labels)


def trained(network: nn.Sequential, x: np.ndarray, labels: np.ndarray, steps: int) -> nn.Sequential:
    rows, truth = torch.tensor(x, dtype=torch.float32), torch.tensor(labels)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3, weight_decay=1e-4)
    for batch in torch.randint(len(rows), (steps, 128)):
        optimiser.zero_grad()
        cross_entropy(network(rows[batch]), truth[batch]).backward()
        optimiser.step()
    return network.eval().requires_grad_(False)


@dataclass(frozen=True)
class Gpified:
    """A classifier, and the paper's flow on what its last layer takes in."""

    network: nn.Sequential
    scorer: PaperScorer

    @staticmethod
    def fit(network: nn.Sequential, x: np.ndarray, labels: np.ndarray) -> "Gpified":
        features = network[:-1](torch.tensor(x, dtype=torch.float32))
        logits = network[-1](features)
        right = logits.argmax(-1) == torch.tensor(labels)
        with seeded(0):
            if features.shape[1] == 1:
                # A coupling needs two halves, so a line gets a second coordinate of pure noise.
                features = torch.cat([features, torch.randn_like(features)], dim=1)
        return Gpified(network, fit_flow(features, logits, right, 0, torch.device("cpu")))

    def softmax(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.network(torch.tensor(x, dtype=torch.float32)).softmax(-1))

    def pr(self, x: np.ndarray, std: float = 1) -> np.ndarray:
        """Against samples of the flow, drawn with this standard deviation."""
        features = self.network[:-1](torch.tensor(x, dtype=torch.float32))
        with seeded(0):
            samples = self.scorer.flow.inverse(std * torch.randn(SAMPLES, self.scorer.dim))
        reference = self._log_likelihood(samples[:, : features.shape[1]])
        return np.asarray(share_no_likelier(reference, self._log_likelihood(features)))

    def confidences(self, x: np.ndarray, std: float = 1) -> np.ndarray:
        return np.asarray(gpify(torch.tensor(self.softmax(x)), torch.tensor(self.pr(x, std))))

    def _log_likelihood(self, features: Tensor) -> Tensor:
        return self.scorer.log_likelihood(pad(features, (0, self.scorer.dim - features.shape[1])))
