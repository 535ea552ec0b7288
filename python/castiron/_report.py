"""What a compiled module holds and runs."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from castiron._native import Program


@dataclass(frozen=True)
class Kernel:
    """Generated code. Threads, shared memory, registers and spills are zero on the CPU."""

    symbol: str
    kind: str
    threads: int
    shared_bytes: int
    registers: int
    spill_bytes: int


@dataclass(frozen=True)
class Step:
    kind: str  # its kernel's kind, or "library_matmul"
    label: str  # the exported nodes that it computes
    kernel: int | None  # into Report.kernels
    condition: str  # the sizes at which it runs


@dataclass(frozen=True)
class Plan:
    condition: str  # the sizes that it serves
    steps: list[Step]


@dataclass(frozen=True)
class HostCall:
    """An operator that is not compiled."""

    name: str  # "mylib.scale.default"
    label: str  # its exported node
    reason: str


@dataclass(frozen=True)
class Memory:
    weight_bytes: int
    state_bytes: int
    code_bytes: int
    example_scratch_bytes: int
    largest_scratch_bytes: int | None  # None if a size has no upper bound


class Report:
    """Prints as `castiron inspect` does. `data` is all of `castiron inspect --json`."""

    def __init__(self, program: Program) -> None:
        self.data: dict[str, Any] = json.loads(program.report_json())
        self.device: str = self.data["target"]["device"]
        self.architecture: str = self.data["target"]["architecture"]
        self.targets = program.architectures()
        self.kernels = [Kernel(**kernel) for kernel in self.data["kernels"]]
        self.prepare = [Step(**step) for step in self.data["prepare"]]
        self.host_calls = [HostCall(**call) for call in self.data["host_calls"]]
        self.stages = [_read_plans(plans) for plans in self.data["stages"]]
        self.plans = _read_plans(self.data["plans"])
        self.memory = Memory(**self.data["memory"])
        self._text = program.report_text()

    def __repr__(self) -> str:
        return self._text.rstrip()


def _read_plans(plans: list[dict[str, Any]]) -> list[Plan]:
    return [Plan(plan["condition"], [Step(**step) for step in plan["steps"]]) for plan in plans]
