"""What to compile for, and where the result can run."""

from __future__ import annotations

import re
from dataclasses import dataclass

import torch

from castiron._native import Error


@dataclass(frozen=True)
class Target:
    name: str  # as the compiler takes it: "cpu" or "sm_90"
    device: torch.device | None  # None if this machine has no such GPU


def resolve_target(target: str | torch.device, example_device: torch.device) -> Target:
    name = str(target)
    if re.fullmatch(r"cpu(:0)?", name):
        return Target("cpu", torch.device("cpu"))

    preferred = example_device.index if example_device.type == "cuda" else None
    if match := re.fullmatch(r"cuda(?::(\d+))?", name):
        if not torch.cuda.is_available():
            raise Error(
                f"the target is '{name}', but there is no GPU here. To build for one, use target='sm_90'."
            )
        device = gpu(int(match[1]) if match[1] else preferred)
        return Target(_architecture(device), device)

    if re.fullmatch(r"sm_\d+", name):
        present = torch.cuda.is_available() and _architecture(gpu(preferred)) == name
        return Target(name, gpu(preferred) if present else None)

    raise Error(
        f"unknown target '{name}'. Use 'cpu', 'cuda', 'cuda:1' or a GPU architecture such as 'sm_90'."
    )


def gpu(index: int | None) -> torch.device:
    """GPU `index`, or the current one."""
    if index is None:
        index = torch.cuda.current_device()
    if not 0 <= index < torch.cuda.device_count():
        raise Error(f"there is no cuda:{index}: the number of GPUs here is {torch.cuda.device_count()}.")
    return torch.device("cuda", index)


def _architecture(device: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(device)
    return f"sm_{major}{minor}"
