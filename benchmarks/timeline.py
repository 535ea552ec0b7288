"""Where a compiled model's time goes on a GPU, kernel by kernel.

python -m benchmarks.timeline bert-b8-s128
"""

from __future__ import annotations

import argparse
import statistics
from collections import defaultdict
from itertools import pairwise

import torch
from torch.profiler import ProfilerActivity, profile

import castiron
from benchmarks.timing import Call, synchronize
from benchmarks.workloads import ALL_WORKLOADS, build

CALLS = 10


def microseconds_by_kernel(call: Call) -> dict[str, list[float]]:
    """Kernels overlap, so each is charged the time from the end of the one before it to its own."""
    for _ in range(3):
        call()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as recorded:
        for _ in range(CALLS):
            call()
        synchronize()

    kernels = [event for event in recorded.events() or [] if event.device_type.name == "CUDA"]
    kernels.sort(key=lambda kernel: kernel.time_range.end)
    times = defaultdict(list)
    for previous, kernel in pairwise(kernels):
        times[kernel.name].append(kernel.time_range.end - previous.time_range.end)
    return times


def print_timeline(compiled: castiron.Module, call: Call) -> None:
    report = compiled.report()
    steps = reversed(report.plans[0].steps)
    labels = {report.kernels[step.kernel].symbol: step.label for step in steps if step.kernel is not None}

    print(f"{'kernel':28}{'launches':>9}{'µs each':>9}{'µs in all':>10}  first computes")
    for name, times in microseconds_by_kernel(call).items():
        launches, each = round(len(times) / CALLS), statistics.median(times)
        print(f"{name[:27]:28}{launches:9}{each:9.1f}{launches * each:10.1f}  {labels.get(name, '')}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.timeline", description=__doc__)
    parser.add_argument("workload", choices=ALL_WORKLOADS)
    workload = parser.parse_args().workload
    if not torch.cuda.is_available():
        parser.error("there is no GPU here")

    model, inputs = build(workload)
    compiled = castiron.compile(model, inputs, strict=True)
    print_timeline(compiled, lambda: compiled(*inputs))


if __name__ == "__main__":
    main()
