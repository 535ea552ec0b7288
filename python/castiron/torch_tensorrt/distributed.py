"""Collectives are host calls into torch.distributed, so an engine needs no NCCL set-up of its own."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch.distributed

from castiron._native import Error

__all__ = [
    "distributed_context",
    "initialize_nccl_comm",
    "set_distributed_mode",
    "setup_nccl_for_torch_tensorrt",
]


def setup_nccl_for_torch_tensorrt() -> None:
    pass


def initialize_nccl_comm(device: Any = None) -> None:
    pass


def set_distributed_mode(group: Any, module: Any) -> None:
    if group is not None and group is not torch.distributed.group.WORLD:
        raise Error(
            "an engine's process group cannot be changed: each collective uses the group that it was "
            "exported with. Pass the group to the collectives, and drop this call."
        )


def distributed_context(group: Any, module: Any = None) -> AbstractContextManager[Any]:
    set_distributed_mode(group, module)
    return nullcontext(module)
