"""More files for the long run to damage. They use the parts of the formats that the fixtures do not."""

from __future__ import annotations

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

import castiron


class Vision(nn.Module):
    """Has arguments that are lists of sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=2)
        self.norm = nn.BatchNorm2d(8)
        self.transposed = nn.ConvTranspose2d(8, 8, 2, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.norm(self.convolution(F.pad(x, (1, 1, 1, 1), mode="reflect"))), 2)
        x = F.interpolate(self.transposed(x), scale_factor=2.0, mode="bilinear")
        return F.pixel_shuffle(F.avg_pool2d(F.group_norm(x, 2), 3, 1), 2).roll((1, 2), (2, 3)).amax((1, 3))


class Indexing(nn.Module):
    """Has arguments that are axes, and writes through views."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        first, second = x.clone().split([3, 5], dim=1)
        first[:, 1:, ::2].mul_(2)
        values, indices = second.permute(0, 2, 1, 3).topk(2, dim=-1)
        joined = torch.cat([first, second], 1).unfold(2, 3, 2).diagonal(1, 1, 2).flip(0).cumsum(1)
        scattered = x.scatter_add(3, indices.transpose(1, 2), values.transpose(1, 2))
        return joined, torch.einsum("abcd,aecd->abe", scattered, x).tril(), x[:, [0, 2]].repeat(1, 2, 1, 1)


class Scripted(nn.Module):
    """Has a loop, a size from data, a random op, and on a GPU the kernels that take tensor maps."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(64, 64).half()

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear(x.flatten(2)[..., :64].half()).float()
        _, y = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.sin()), (torch.zeros(()), y))
        return (y + torch.rand_like(y)).cumprod(0).nonzero()


def write_specimens(folder: Path) -> None:
    torch.manual_seed(0)
    inputs, batch = (torch.randn(2, 8, 10, 10),), ({0: Dim("batch", max=8)},)
    for model in (Vision(), Indexing(), Scripted()):
        path = folder / type(model).__name__
        with torch.no_grad():
            program = torch.export.export(model.eval(), inputs, dynamic_shapes=batch)
        torch.export.save(program, path.with_suffix(".pt2"))
        engine = castiron.compile(
            program, target=["sm_90", "compute_80"], torch_executed_ops=["aten.cumprod"]
        )
        engine.save(path.with_suffix(".iron"))
