"""A parametric UMAP (Sainburg, McInnes and Gentner, 2021) between digits and the plane.

umap-learn gives the graph of neighbours. Its own networks need TensorFlow, so these are torch's.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy, softplus
from umap.umap_ import UMAP, find_ab_params

from gpify_ros.confidence.cross_validation import seeded

EDGES, STRANGERS = 512, 5


def _layers(*widths: int) -> Sequence[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())][:-1]


def fit_map(digits: np.ndarray, steps: int) -> tuple[nn.Sequential, nn.Sequential]:
    """The encoder and the decoder."""
    graph = UMAP(transform_mode="graph", random_state=0, n_jobs=1).fit(digits).graph_.tocoo()
    rows, (a, b) = torch.tensor(digits, dtype=torch.float32), find_ab_params(1, 0.1)
    share = graph.data.astype(float) / graph.data.astype(float).sum()
    edges = np.random.default_rng(0).choice(graph.nnz, (steps, EDGES), p=share)

    def log_odds_apart(first: Tensor, second: Tensor) -> Tensor:
        return torch.log(a * ((first - second).square().sum(-1) + 1e-3) ** b)

    with seeded(0):
        encoder = nn.Sequential(*_layers(rows.shape[1], 256, 128, 2))
        decoder = nn.Sequential(*_layers(2, 128, 256, rows.shape[1]), nn.Sigmoid())
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 1e-3)
    for batch in edges:
        here, there = encoder(rows[graph.row[batch]]), encoder(rows[graph.col[batch]])
        strangers = torch.stack([there.roll(turn + 1, 0) for turn in range(STRANGERS)])
        pull = softplus(log_odds_apart(here, there)).mean()
        push = softplus(-log_odds_apart(here, strangers)).sum(0).mean()
        rebuilt = binary_cross_entropy(decoder(here), rows[graph.row[batch]])
        optimiser.zero_grad()
        (pull + push + rebuilt).backward()
        optimiser.step()
    return encoder.requires_grad_(False), decoder.requires_grad_(False)
