"""Run on two ranks by test_expert_training.py: DDP and FSDP2 must average the ranks' own gradients."""

from __future__ import annotations

import copy
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import castiron


def backward(layer: nn.Module, rank: int) -> None:
    """Each rank has an expert without tokens."""
    x = torch.randn(40, 64, generator=torch.Generator().manual_seed(rank))
    layer(x, torch.tensor([0, 30, 3, 7]).roll(rank), x[:, 0].sigmoid()).square().sum().backward()


def main() -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    layer = castiron.nn.GroupedMLP(4, 64, 32, bias=False)
    alone, replicated, sharded = (copy.deepcopy(layer) for _ in range(3))

    for rank in range(2):
        backward(alone, rank)
    backward(nn.parallel.DistributedDataParallel(replicated), dist.get_rank())
    backward(fully_shard(sharded, mesh=init_device_mesh("cpu", (2,))), dist.get_rank())

    for name, parameter in alone.named_parameters():
        mean: Tensor = parameter.grad / 2
        assert torch.equal(replicated.get_parameter(name).grad, mean)
        assert torch.equal(sharded.get_parameter(name).grad.full_tensor(), mean)
    print("the gradients match", flush=True)
    dist.barrier()
    # The device mesh keeps gloo's threads alive, and one that frees a tensor while Python shuts down aborts.
    os._exit(0)


if __name__ == "__main__":
    main()
