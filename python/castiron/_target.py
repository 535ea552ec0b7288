"""What to compile for, and where the result can run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from castiron._native import Error, Program


@dataclass(frozen=True)
class Target:
    name: str  # as the compiler takes it: "cpu", "sm_90" or "sm_90,compute_80"
    device: torch.device | None  # where to try to run it; None if this machine has no GPU

    def device_for(self, program: Program) -> torch.device | None:
        """None if this machine cannot run the program."""
        is_gpu = self.device is not None and self.device.type == "cuda"
        return None if is_gpu and not program.runs_on(_architecture(self.device)) else self.device


def resolve_target(target: str | torch.device | Sequence[str], example_device: torch.device) -> Target:
    if isinstance(target, list | tuple):
        targets = [resolve_target(each, example_device) for each in target]
        if not targets or (len(targets) > 1 and any(each.name == "cpu" for each in targets)):
            raise Error(f"a list of targets must name GPUs, but is {target}.")
        return Target(",".join(dict.fromkeys(each.name for each in targets)), targets[0].device)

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

    if re.fullmatch(r"(sm|compute)_\d+", name):
        return Target(name, gpu(preferred) if torch.cuda.is_available() else None)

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


def _architecture(device: torch.device | None) -> str:
    major, minor = torch.cuda.get_device_capability(device)
    return f"sm_{major}{minor}"
