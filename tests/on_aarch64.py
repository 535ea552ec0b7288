"""The compiler and its kernels on aarch64, under qemu. `make test-aarch64` builds and runs this."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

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


def under_qemu(program: str, *arguments: object) -> str:
    command = ["qemu-aarch64", "-L", BUILD / "root", BUILD / "bin" / program, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.usefixtures("fresh_folder")
@pytest.mark.parametrize("compiled_on", ["x86-64", "aarch64"])
def test_a_compiled_model_agrees_with_pytorch(compiled_on: str, monkeypatch: pytest.MonkeyPatch) -> None:
    model, x = Medley(), torch.arange(256.0).view(1, 4, 8, 8)  # what the example feeds it
    export_to_file(model, (x,))
    if compiled_on == "x86-64":
        succeed("castiron compile model.pt2 -o model.iron --target aarch64")
    else:
        # qemu starts this machine's programs, so the cross compiler stands in for that machine's own.
        Path("c++").symlink_to(shutil.which("aarch64-linux-gnu-g++"))
        monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
        under_qemu("castiron", "compile", "model.pt2", "-o", "model.iron", "--no-cache")

    printed = under_qemu("run_engine", "model.iron", *x.shape).partition(":")[2]
    result = torch.tensor([float(word) for word in printed.split()])
    torch.testing.assert_close(result, model(x).flatten(), rtol=1e-4, atol=1e-4)
