"""Wall-clock times of calls, and the hardware that they were taken on."""

from __future__ import annotations

import platform
import re
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

Call = Callable[[], object]

ROUNDS = 9
SECONDS_A_ROUND = 0.05  # for each call, and each of the two ways to time it
MOST_CALLS_A_ROUND = 200


@dataclass
class Times:
    back_to_back_ms: float  # a call's share of many, with one wait at the end
    single_call_ms: float  # one call, and the wait for it


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def milliseconds_a_call(call: Call, count: int) -> float:
    synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    synchronize()
    return 1e3 * (time.perf_counter() - start) / count


def time_calls(calls: Sequence[Call], seconds_a_round: float = SECONDS_A_ROUND) -> list[Times]:
    """Medians. The calls take turns, so that drift in the machine's speed falls on all of them alike."""
    counts = []
    for call in calls:
        milliseconds_a_call(call, 2)
        fitting = int(1e3 * seconds_a_round / milliseconds_a_call(call, 2))
        counts.append(min(max(fitting, 2), MOST_CALLS_A_ROUND))

    back_to_back: list[list[float]] = [[] for _ in calls]
    single: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for index, (call, count) in enumerate(zip(calls, counts, strict=True)):
            single[index] += [milliseconds_a_call(call, 1) for _ in range(count)]
            back_to_back[index].append(milliseconds_a_call(call, count))
    return [
        Times(statistics.median(many), statistics.median(one))
        for many, one in zip(back_to_back, single, strict=True)
    ]


def hardware(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}"
    model_name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model_name[1] if model_name else platform.machine()
    return f"{processor}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}"
