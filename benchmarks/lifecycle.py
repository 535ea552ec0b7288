"""How long it takes to compile, save, load and refit, and how compiling grows with the model.

python -m benchmarks.lifecycle bert depth kernels memory
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn
from torch.export import ExportedProgram

import castiron
from benchmarks.timing import hardware, milliseconds_a_call
from benchmarks.workloads import build

REPEATS = 5


def seconds(call: Callable[[], object], repeats: int = REPEATS) -> str:
    times = [milliseconds_a_call(call, 1) / 1e3 for _ in range(repeats)]
    spread = f" ({min(times):.3f} to {max(times):.3f})" if repeats > 1 else ""
    return f"{statistics.median(times):.3f}{spread}"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def exported_bert(device: str) -> ExportedProgram:
    model, inputs = build("bert-b1-s128", device, torch.float16 if device == "cuda" else torch.float32)
    return torch.export.export(model, inputs)


def read_onto(device: str, path: Path) -> None:
    """The least that loading could do."""
    data = torch.empty(path.stat().st_size, dtype=torch.uint8)
    with path.open("rb", buffering=0) as file:
        file.readinto(data.numpy().data)
    data.to(device)


def time_bert(device: str, folder: Path) -> None:
    program, cache, path = exported_bert(device), folder / "cache", folder / "model.iron"
    table("An exported BERT-base", "Seconds")
    row("Compile, with an empty cache", seconds(lambda: castiron.compile(program, cache=cache), repeats=1))
    row("Compile again", seconds(lambda: castiron.compile(program, cache=cache)))
    engine = castiron.compile(program, cache=cache)
    row("Refit every weight", seconds(lambda: engine.refit(program.state_dict)))
    row("Save, and sync to the disk", seconds(lambda: engine.save(path)))
    row(f"Load its {path.stat().st_size / 1e6:.0f} MB", seconds(lambda: castiron.load(path)))
    row("Only read the file into the device's memory", seconds(lambda: read_onto(device, path)))


def time_growth(title: str, models: dict[int, nn.Module], x: torch.Tensor, target: str) -> None:
    """Without the cache, and apart from export."""
    table(title, "Kernels", "Seconds")
    for size, model in models.items():
        program = torch.export.export(model.eval(), (x,))
        start = time.perf_counter()
        engine = castiron.compile(program, target=target, cache=False)
        row(size, len(engine.report().kernels), f"{time.perf_counter() - start:.2f}")


def time_depth(device: str, folder: Path) -> None:
    """The layers are narrow, so that the time is the compiler's and not that of copying weights."""
    dtype = torch.float16 if device == "cuda" else torch.float32

    def encoder(layers: int) -> nn.Module:
        return nn.Sequential(
            *(nn.TransformerEncoderLayer(128, 2, 256, batch_first=True) for _ in range(layers))
        )

    models = {layers: encoder(layers).to(dtype) for layers in (4, 40, 400)}
    time_growth("Transformer layers", models, torch.randn(1, 128, 128, dtype=dtype), device)


def time_kernels(device: str, folder: Path) -> None:
    """For sm_90, which needs no GPU."""

    def widening(layers: int) -> nn.Module:
        widths = range(64, 64 + 8 * layers, 8)
        blocks = [nn.Sequential(nn.Linear(width, width + 8), nn.GELU()) for width in widths]
        return nn.Sequential(*blocks).half()

    models = {layers: widening(layers) for layers in (8, 32, 128)}
    time_growth("Layers of different widths", models, torch.randn(128, 64).half(), "sm_90")


def measure_memory(device: str, folder: Path) -> None:
    program, archive = exported_bert(device), folder / "model.pt2"
    torch.export.save(program, archive)
    # A child of this process would start with this process's peak.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = ["castiron", "compile", str(archive), "-o", str(folder / "model.iron"), "--no-cache"]
    kibibytes = int(subprocess.check_output([sys.executable, "-c", launcher, *command]))
    table("`castiron compile` of BERT-base", "MB")
    row("Weights", f"{sum(each.nbytes for each in program.state_dict.values()) / 1e6:.0f}")
    row("Peak memory", f"{kibibytes * 1024 / 1e6:.0f}")


PARTS = {"bert": time_bert, "depth": time_depth, "kernels": time_kernels, "memory": measure_memory}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.lifecycle", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    arguments = parser.parse_args()

    print(f"{hardware(arguments.device)}; {os.cpu_count()} cores")
    for part in arguments.parts:
        with TemporaryDirectory() as folder, torch.no_grad():
            PARTS[part](arguments.device, Path(folder))


if __name__ == "__main__":
    main()
