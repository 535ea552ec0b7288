"""The most GPU memory that a process holds while it serves a workload, with Castiron and with torch.compile.

python -m benchmarks.memory bert-b8-s128 llama1b-decode
"""

from __future__ import annotations

import argparse
import csv
import gc
import multiprocessing
import os
import subprocess
from collections.abc import Callable

import torch

import castiron
from benchmarks.accuracy import Referee
from benchmarks.timing import hardware
from benchmarks.workloads import WORKLOADS, build

CONTENDERS = ["castiron", "torch.compile"]
CALLS = 3  # enough for any graphs to be recorded


def mebibytes_of_process() -> int:
    """As the driver counts them, so with the context, the kernels' code, graphs and libraries' memory."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = subprocess.run(query, check=True, capture_output=True, text=True).stdout.splitlines()
    return {int(pid): int(used) for pid, used in csv.reader(rows)}[os.getpid()]


@torch.no_grad()
def peak_mebibytes(workload: str, contender: str) -> tuple[float, float, float]:
    """In tensors, in PyTorch's allocator, and in all. This needs a process of its own."""
    model, inputs = build(workload)
    compiled: Callable[..., object]
    if contender == "castiron":
        compiled = castiron.compile(model, inputs, strict=True)
    else:
        compiled = torch.compile(model, fullgraph=True, dynamic=False)
        compiled(*inputs)
    del model
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()  # building may leave one, and whoever needs it takes it again
    torch.cuda.empty_cache()

    torch.cuda.reset_peak_memory_stats()
    for _ in range(CALLS):
        compiled(*inputs)
    torch.cuda.synchronize()
    outside = mebibytes_of_process() - torch.cuda.memory_reserved() / 2**20
    tensors, reserved = torch.cuda.max_memory_allocated() / 2**20, torch.cuda.max_memory_reserved() / 2**20

    if isinstance(compiled, castiron.Module):  # only now, since the referee loads libraries
        Referee(build(workload)[0]).judge(compiled, inputs)
    return tensors, reserved, reserved + outside


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--jobs", type=int, default=4, help="how many processes run at once")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU here")

    cases = [(workload, contender) for workload in arguments.workloads for contender in CONTENDERS]
    print(f"{hardware('cuda')}\n")
    print("| Workload | Contender | Tensors, MiB | Allocator | Process |\n|---|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(arguments.jobs, maxtasksperchild=1) as pool:
        results = [pool.apply_async(peak_mebibytes, case) for case in cases]
        for case, result in zip(cases, results, strict=True):
            print("| " + " | ".join([*case, *(f"{each:.0f}" for each in result.get())]) + " |", flush=True)


if __name__ == "__main__":
    main()
