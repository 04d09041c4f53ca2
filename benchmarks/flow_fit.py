"""Times the fit of the paper's flow beside a plain training loop, on the paper's 4,000 features.

python benchmarks/flow_fit.py [EPOCHS]
"""

import sys
import time

import torch

from gpify_ros.confidence import paper_recipe
from gpify_ros.confidence.scorer import normal_log_likelihood, paper_flow
from gpify_ros.runtimes.devices import choose_device

PHOTOS, WIDTH, CLASSES = 4000, 512, 100


def plain_loop(features: torch.Tensor, epochs: int) -> None:
    flow = paper_flow(WIDTH).to(features.device)
    rate, decay = paper_recipe.LEARNING_RATE, paper_recipe.WEIGHT_DECAY
    optimiser = torch.optim.Adam(flow.parameters(), rate, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        for rows in torch.randperm(PHOTOS).split(paper_recipe.BATCH):
            optimiser.zero_grad()
            normal_log_likelihood(flow, features[rows]).mean().neg().backward()
            optimiser.step()
        schedule.step()
    flow.cpu()


def main(epochs: int = paper_recipe.EPOCHS) -> None:
    device, _ = choose_device("auto")
    features, logits = torch.randn(PHOTOS, WIDTH), torch.randn(PHOTOS, CLASSES)
    plain_loop(features.to(device), 1)
    start = time.perf_counter()
    plain_loop(features.to(device), epochs)
    middle = time.perf_counter()
    paper_recipe.fit_flow(features, logits, logits[:, 0] > 0, 0, device, epochs=epochs)
    plain, ours = middle - start, time.perf_counter() - middle
    print(f"On {device}: {ours:.1f} s, plain {plain:.1f} s, {plain / ours:.1f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
