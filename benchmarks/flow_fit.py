"""Times the fit of the paper's flow beside a plain training loop, on the paper's 4,000 features.

python benchmarks/flow_fit.py [EPOCHS]
"""

import sys
import time
from unittest.mock import patch

import torch

from gpify_ros.confidence import paper_recipe
from gpify_ros.confidence.paper import PaperGPify
from gpify_ros.model.devices import choose_device

PHOTOS, WIDTH, CLASSES = 4000, 512, 100


def plain_loop(features: torch.Tensor, epochs: int) -> None:
    scorer = PaperGPify(WIDTH, CLASSES, PHOTOS).to(features.device)
    rate, decay = paper_recipe.LEARNING_RATE, paper_recipe.WEIGHT_DECAY
    optimiser = torch.optim.Adam(scorer.flow.parameters(), rate, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        for rows in torch.randperm(PHOTOS).split(paper_recipe.BATCH):
            optimiser.zero_grad()
            scorer.log_likelihood(features[rows]).mean().neg().backward()
            optimiser.step()
        schedule.step()
    scorer.cpu()


def main(epochs: int = paper_recipe.EPOCHS) -> None:
    device, _ = choose_device("auto")
    features, logits = torch.randn(PHOTOS, WIDTH), torch.randn(PHOTOS, CLASSES)
    plain_loop(features.to(device), 1)
    start = time.perf_counter()
    plain_loop(features.to(device), epochs)
    middle = time.perf_counter()
    with patch.object(paper_recipe, "EPOCHS", epochs):
        paper_recipe.fit_flow(features, logits, logits[:, 0] > 0, 0, device)
    plain, ours = middle - start, time.perf_counter() - middle
    print(f"On {device}: {ours:.1f} s, plain {plain:.1f} s, {plain / ours:.1f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
