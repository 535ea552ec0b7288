"""Calls each workload many times on one input, and fails unless every result has the first one's bits.

python -m benchmarks.repeatability --repeats 1000
"""

from __future__ import annotations

import argparse

import torch

import castiron
from benchmarks.accuracy import Referee
from benchmarks.timing import hardware
from benchmarks.workloads import WORKLOADS, build


def count_differing_results(workload: str, repeats: int) -> int:
    model, inputs = build(workload)
    compiled = castiron.compile(model, inputs, strict=True)
    first = compiled(*inputs).flatten().view(torch.uint8)
    # Counted on the GPU, so that calls follow each other closely, as races would need.
    differing = torch.zeros((), dtype=torch.long, device=first.device)
    for _ in range(repeats):
        differing += (compiled(*inputs).flatten().view(torch.uint8) != first).any()
    Referee(model).judge(compiled, inputs)
    return int(differing)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.repeatability", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--repeats", type=int, default=1000)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if not torch.cuda.is_available():
        parser.error("there is no GPU here")

    print(hardware("cuda"))
    total = 0
    for workload in arguments.workloads:
        differing = count_differing_results(workload, arguments.repeats)
        print(f"{workload}: {differing} of {arguments.repeats} repeats differ", flush=True)
        total += differing
    raise SystemExit(1 if total else 0)


if __name__ == "__main__":
    main()
