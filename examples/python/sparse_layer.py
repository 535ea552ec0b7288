"""Trains a layer of compressed sparse attention for a few steps, then runs it as an engine with the CLI.

As in DeepSeek-V4, a query attends to a window of recent tokens and to the groups of older ones that an
indexer selects. The indexer learns to predict the attention's weights.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import castiron
from castiron import ops

WIDTH = 64
RATIO = 4
HEADS, HEAD_WIDTH = 4, 128
INDEXER_HEADS, INDEXER_WIDTH = 16, 32
WINDOW, SELECTED = 8, 8


class Compressor(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.kv = nn.Linear(WIDTH, 2 * channels, bias=False)
        self.score = nn.Linear(WIDTH, 2 * channels, bias=False)
        self.ape = nn.Parameter(torch.zeros(RATIO, 2 * channels))

    def forward(self, x: Tensor) -> Tensor:
        bounds = torch.arange(2, device=x.device) * x.shape[0]
        return ops.compress(
            self.kv(x), self.score(x), self.ape, bounds, coff=2, total_comp=x.shape[0] // RATIO
        )


class SparseLayer(nn.Module):
    """Takes one sequence, [tokens, WIDTH]. In training it also returns the indexer's loss."""

    def __init__(self) -> None:
        super().__init__()
        self.q = nn.Linear(WIDTH, HEADS * HEAD_WIDTH, bias=False)
        self.kv = nn.Linear(WIDTH, HEAD_WIDTH, bias=False)
        self.compressed_kv = Compressor(HEAD_WIDTH)
        self.sink = nn.Parameter(torch.zeros(HEADS))
        self.out = nn.Linear(HEADS * HEAD_WIDTH, WIDTH, bias=False)
        self.indexer_q = nn.Linear(WIDTH, INDEXER_HEADS * INDEXER_WIDTH, bias=False)
        self.indexer_k = Compressor(INDEXER_WIDTH)
        self.indexer_w = nn.Linear(WIDTH, INDEXER_HEADS, bias=False)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        indexer = (
            self.indexer_q(x).unflatten(1, (INDEXER_HEADS, INDEXER_WIDTH))[None],
            self.indexer_k(x)[None],
            self.indexer_w(x)[None] * (INDEXER_HEADS * INDEXER_WIDTH) ** -0.5,
        )
        groups = ops.indexer_select(*indexer, SELECTED, ratio=RATIO)[0][0]

        # The rows of kv are the tokens, and then the groups.
        kv = torch.cat([self.kv(x), self.compressed_kv(x)])
        recent = torch.arange(x.shape[0], device=x.device)[:, None] - torch.arange(WINDOW, device=x.device)
        selected = ops.global_indices(groups, x.shape[0])
        q = self.q(x).unflatten(1, (HEADS, HEAD_WIDTH))
        mixed, lse = ops.sparse_attention(
            q, kv, torch.cat([selected, recent.int()], 1), attn_sink=self.sink, return_lse=True
        )
        y: Tensor = self.out(mixed.flatten(1))
        if not self.training:
            return y
        target = ops.indexer_target(q, kv, selected, lse)
        return y, ops.indexer_loss(*indexer, groups[None], target[None])


def train(layer: SparseLayer, x: Tensor, steps: int) -> list[float]:
    """Teaches it to give the running mean of the tokens. Returns each step's loss."""
    wanted = x.float().cumsum(0) / torch.arange(1, len(x) + 1, device=x.device)[:, None]
    optimizer = torch.optim.Adam(layer.parameters(), lr=1e-3)
    losses = []
    for step in range(steps):
        y, indexer_loss = layer(x)
        task_loss = F.mse_loss(y.float(), wanted)
        optimizer.zero_grad()
        (task_loss + indexer_loss).backward()
        optimizer.step()
        losses.append(task_loss.item())
        print(f"step {step}: loss {losses[-1]:.4f}, indexer's loss {indexer_loss.item():.4f}")
    return losses


def run_as_engine(layer: SparseLayer, example: Tensor, x: Tensor, folder: Path) -> Tensor:
    tokens = RATIO * torch.export.Dim("groups", min=2, max=4096)
    engine, inputs, outputs = (folder / name for name in ("layer.iron", "x.safetensors", "y.safetensors"))
    castiron.compile(layer, (example,), dynamic_shapes=({0: tokens},), strict=True).save(engine)
    save_file({"x": x}, inputs)
    command = Path(sys.executable).with_name("castiron")
    subprocess.run(
        [command if command.exists() else "castiron", "run", engine, "--input", inputs, "-o", outputs],
        check=True,
    )
    (y,) = load_file(outputs).values()
    return y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    dtype = torch.float32 if options.device == "cpu" else torch.bfloat16

    torch.manual_seed(0)
    layer = SparseLayer().to(options.device, dtype)
    x, longer = (torch.randn(tokens, WIDTH, device=options.device, dtype=dtype) for tokens in (128, 200))
    train(layer, x, options.steps)

    layer.eval().requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        y = run_as_engine(layer, x, longer, Path(folder))
    expected = layer(longer).cpu().float()
    print(f"the engine differs from eager by {(y - expected).norm() / expected.norm():.1e}")


if __name__ == "__main__":
    main()
