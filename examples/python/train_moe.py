"""Trains a small mixture of experts twice, and shows that both runs end with the same bits.

python examples/python/train_moe.py [--recipe mxfp8]
"""

from __future__ import annotations

import argparse

import torch
from torch import Tensor, nn

import castiron
from castiron import ops

WIDTH = 64
EXPERTS = 8
CHOICES = 2
BATCH = 256


class Mixture(nn.Module):
    def __init__(self, recipe: str | None = None) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.experts = castiron.nn.GroupedMLP(EXPERTS, WIDTH, 2 * WIDTH, bias=False, recipe=recipe)

    def forward(self, x: Tensor) -> Tensor:
        logits, expert_ids = self.router(x).topk(CHOICES)
        copies, split_sizes, probs, rows = ops.permute(x, expert_ids, EXPERTS, logits.float().softmax(-1))
        return ops.combine(self.experts(copies, split_sizes, probs), rows)


def train(steps: int, recipe: str | None, device: str) -> tuple[Mixture, list[float]]:
    """The task is to imitate a fixed random layer."""
    torch.manual_seed(0)
    teacher = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()).to(device).requires_grad_(False)
    model = Mixture(recipe).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    losses = []
    for _ in range(steps):
        x = torch.randn(BATCH, WIDTH, device=device)
        with torch.autocast(device, torch.bfloat16):
            y = model(x)
        loss = nn.functional.mse_loss(y.float(), teacher(x))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return model, losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--recipe", choices=["mxfp8", "nvfp4"])
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    (first, losses), (second, _) = (train(options.steps, options.recipe, device) for _ in range(2))
    print(f"the loss fell from {losses[0]:.4f} to {losses[-1]:.4f} in {options.steps} steps")
    if not all(map(torch.equal, first.parameters(), second.parameters())):
        raise SystemExit("the two runs ended with different weights")
    print("both runs ended with the same weights")


if __name__ == "__main__":
    main()
