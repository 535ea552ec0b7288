"""CMake: the examples, built outside the tree against the installed package, and a missing library."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from commands import ROOT
from support import Target, assert_same_bits, build


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def numbers_in(text: str) -> Tensor:
    return torch.tensor([float(word) for word in text.split()])


@pytest.mark.usefixtures("fresh_folder")
def test_the_examples_give_the_same_bits_as_python(cpu_target: Target) -> None:
    output_of("cmake", "--install", ROOT / "build", "--prefix", "installed")
    Path("installed").rename("moved")
    shutil.copytree(ROOT / "examples/cpp", "project")
    output_of(
        "cmake", "-S", "project", "-B", "built", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={Path.cwd()}/moved"
    )
    output_of("cmake", "--build", "built")
    assert str(ROOT) not in output_of("ldd", "built/run_engine", "moved/lib/libcastiron_cpu.so")

    model = nn.Sequential(nn.Linear(3, 16), nn.GELU(), nn.LayerNorm(16))
    x = torch.arange(6.0).view(2, 3)  # what the examples feed it
    compiled = build(cpu_target, model, x)
    compiled.save("model.iron")
    compiled.save("empty.iron", weights=False)
    save_file(model.state_dict(), "weights.safetensors")

    from_cpp = output_of("built/run_engine", "model.iron", "2", "3").partition(":")[2]
    from_c = output_of("built/run_from_c", "empty.iron", "weights.safetensors")
    assert_same_bits([numbers_in(from_cpp), numbers_in(from_c)], [compiled(x).flatten()] * 2)

    refusal = subprocess.run(["built/run_engine", "model.iron", "2", "4"], capture_output=True, text=True)
    assert "size 4 on axis 1" in refusal.stderr


def test_a_missing_library_is_named(cpu_target: Target, tmp_path: Path) -> None:
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"]
    refusal = subprocess.run(command, capture_output=True, text=True)
    assert "Building Castiron needs fmt 9 or later: install libfmt-dev." in refusal.stderr
