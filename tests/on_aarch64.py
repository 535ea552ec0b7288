"""Generated kernels on aarch64, under qemu. `make test-aarch64` builds what this needs, and runs it."""

from __future__ import annotations

import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from commands import ROOT, export_to_file, succeed

BUILD = ROOT / "build/aarch64"


class Medley(nn.Module):
    """Has a step of each kind that the CPU has."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(4, 32, 3, padding=1)
        self.linear = nn.Linear(32, 32)
        self.embed = nn.Embedding(7, 32)

    def forward(self, x: Tensor) -> Tensor:
        y = self.convolution(x.sin()).flatten(2).mT
        y = F.layer_norm(F.gelu(self.linear(y)), [32]) + self.embed(x[:, 0].flatten(1).long() % 7)
        y = F.scaled_dot_product_attention(y, y, y).sort().values.cumsum(1)
        return y + (x[0, 0, 0, 5] - 9).to(torch.int8).half().tanh().bfloat16()


@pytest.mark.usefixtures("fresh_folder")
def test_a_compiled_model_agrees_with_pytorch() -> None:
    model, x = Medley(), torch.arange(256.0).view(1, 4, 8, 8)  # what the example feeds it
    export_to_file(model, (x,))
    succeed("castiron compile model.pt2 -o model.iron --target aarch64")

    command = [
        "qemu-aarch64",
        "-L",
        BUILD / "root",
        BUILD / "bin/run_engine",
        "model.iron",
        *map(str, x.shape),
    ]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.partition(":")[2]
    result = torch.tensor([float(word) for word in printed.split()])
    torch.testing.assert_close(result, model(x).flatten(), rtol=1e-4, atol=1e-4)
