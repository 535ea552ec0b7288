"""Builds, checks and times the workloads that the command line names."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

import castiron
from benchmarks.contenders import Contender, prepare_castiron, prepare_peers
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


def prepare(workload: str, arguments: argparse.Namespace) -> list[Contender]:
    name, dtype = name_and_dtype(workload, arguments.device)
    model, inputs = build(name, arguments.device, DTYPES[dtype])
    contenders = [prepare_castiron(model, inputs, way) for way in ["castiron", *arguments.also]]
    torch.cuda.empty_cache()  # The float64 reference was large, and other processes may need the room.
    return contenders + prepare_peers(model, inputs, arguments.peers)


def allow_tf32_if_asked(workload: str) -> None:
    torch.set_float32_matmul_precision("high" if workload.endswith(":tf32") else "highest")


@torch.no_grad()
def measure(
    workloads: list[str], turn: AbstractContextManager[object], arguments: argparse.Namespace
) -> Rows:
    """Compiles and checks at once, and times inside `turn`. A workload that fails gets no rows."""
    torch.backends.cudnn.benchmark = True
    prepared = {}
    for workload in workloads:
        allow_tf32_if_asked(workload)
        try:
            prepared[workload] = prepare(workload, arguments)
        except (AssertionError, RuntimeError, castiron.Error) as error:
            print(f"{workload} failed: {error}", file=sys.stderr)

    rows = []
    with turn:
        for workload, contenders in prepared.items():
            allow_tf32_if_asked(workload)
            all_times = time_calls([each.call for each in contenders], arguments.round_ms / 1e3)
            rows += [
                {
                    "workload": workload,
                    "contender": contender.name,
                    **asdict(times),
                    "first_result_s": None if arguments.side_by_side else contender.first_result_s,
                    "error_ratio": contender.error_ratio,
                }
                for contender, times in zip(contenders, all_times, strict=True)
            ]
    return rows


def measure_all(arguments: argparse.Namespace) -> Iterator[Rows]:
    measure_some = partial(measure, arguments=arguments)
    workloads = arguments.workloads
    if arguments.side_by_side:
        processes = min(len(workloads), os.cpu_count() or 1)
        return side_by_side(measure_some, [workloads[first::processes] for first in range(processes)])
    return (measure_some([workload], nullcontext()) for workload in workloads)
