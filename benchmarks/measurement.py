"""Builds, checks and times the workloads that the command line names."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from benchmarks.contenders import prepare_castiron, prepare_peers
from benchmarks.processes import side_by_side
from benchmarks.timing import time_calls
from benchmarks.workloads import build

DTYPES = {
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float32": torch.float32,
    "tf32": torch.float32,
}

Rows = list[dict[str, Any]]


def name_and_dtype(workload: str, device: str) -> tuple[str, str]:
    name, _, dtype = workload.partition(":")
    return name, dtype or ("float16" if device == "cuda" else "float32")


@torch.no_grad()
def measure(workload: str, turn: AbstractContextManager[object], arguments: argparse.Namespace) -> Rows:
    """Compiles and checks at once, and times inside `turn`."""
    name, dtype = name_and_dtype(workload, arguments.device)
    torch.set_float32_matmul_precision("high" if dtype == "tf32" else "highest")
    torch.backends.cudnn.benchmark = True
    model, inputs = build(name, arguments.device, DTYPES[dtype])
    contenders = [prepare_castiron(model, inputs, portable=False)]
    if arguments.portable:
        contenders.append(prepare_castiron(model, inputs, portable=True))
    torch.cuda.empty_cache()  # The float64 reference was large, and other processes may need the room.
    contenders += prepare_peers(model, inputs, arguments.peers)

    with turn:
        all_times = time_calls([each.call for each in contenders])
    return [
        {
            "workload": workload,
            "contender": contender.name,
            **asdict(times),
            "first_result_s": None if arguments.side_by_side else contender.first_result_s,
            "error_ratio": contender.error_ratio,
        }
        for contender, times in zip(contenders, all_times, strict=True)
    ]


def measure_all(arguments: argparse.Namespace) -> Iterator[Rows]:
    measure_one = partial(measure, arguments=arguments)
    if arguments.side_by_side:
        return side_by_side(measure_one, arguments.workloads)
    return (measure_one(workload, nullcontext()) for workload in arguments.workloads)
