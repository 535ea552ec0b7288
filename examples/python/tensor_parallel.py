"""Splits an MLP between processes. Each compiles its own part, and PyTorch runs the collectives.

torchrun --standalone --nproc-per-node=2 examples/python/tensor_parallel.py
"""

from __future__ import annotations

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed import _functional_collectives as collectives

import castiron


class ShardedMlp(nn.Module):
    """One rank's share of the hidden units."""

    def __init__(self, up: nn.Linear, down: nn.Linear) -> None:
        super().__init__()
        rank, ranks = dist.get_rank(), dist.get_world_size()
        self.up_weight = nn.Parameter(up.weight.chunk(ranks)[rank].detach().clone())
        self.up_bias = nn.Parameter(up.bias.chunk(ranks)[rank].detach().clone())
        self.down_weight = nn.Parameter(down.weight.chunk(ranks, dim=1)[rank].detach().clone())
        self.down_bias = down.bias

    def forward(self, x: Tensor) -> Tensor:
        partial = F.linear(F.gelu(F.linear(x, self.up_weight, self.up_bias)), self.down_weight)
        total: Tensor = collectives.all_reduce(partial, "sum", list(range(dist.get_world_size())))
        return total + self.down_bias


def main() -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)  # every rank makes the same model and inputs
    up, down = nn.Linear(64, 256), nn.Linear(256, 64)

    fast = castiron.compile(
        ShardedMlp(up, down),
        (torch.randn(4, 64),),
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        torch_executed_ops=["_c10d_functional.all_reduce"],  # naming it only spares the warning
    )
    for batch in (4, 100):
        x = torch.randn(batch, 64)
        torch.testing.assert_close(fast(x), down(F.gelu(up(x))))
    print(f"rank {dist.get_rank()} matches the whole model")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
