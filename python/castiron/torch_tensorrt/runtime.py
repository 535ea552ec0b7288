"""Run-time controls. Weight streaming is real; the others ask for what an engine always does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import nn

from castiron._native import Error
from castiron.torch_tensorrt._graph_module import engine_of

__all__ = [
    "enable_cudagraphs",
    "enable_output_allocator",
    "enable_pre_allocated_outputs",
    "get_cudagraphs_mode",
    "get_whole_cudagraphs_mode",
    "optimization_profile",
    "runtime_cache",
    "runtime_config",
    "set_cudagraphs_mode",
    "set_dynamic_shapes_kernel_strategy",
    "set_multi_device_safe_mode",
    "weight_streaming",
]

Target = TypeVar("Target")

# The rest of the free memory is left for activations.
_SHARE_FOR_WEIGHTS = 0.8

# Only for scripts to read back: a GPU engine replays CUDA graphs either way.
_cudagraphs_mode = False


def set_cudagraphs_mode(mode: bool) -> None:
    global _cudagraphs_mode
    _cudagraphs_mode = bool(mode)


def get_cudagraphs_mode() -> bool:
    return _cudagraphs_mode


def get_whole_cudagraphs_mode() -> bool:
    """That mode joins several engines into one graph, and there is never more than one."""
    return False


@contextmanager
def enable_cudagraphs(compiled_module: Target, *, cuda_graph_strategy: str | None = None) -> Iterator[Target]:
    before = get_cudagraphs_mode()
    set_cudagraphs_mode(True)
    try:
        yield compiled_module
    finally:
        set_cudagraphs_mode(before)


def _changes_nothing(target: Target, *args: Any, **kwargs: Any) -> AbstractContextManager[Target]:
    return nullcontext(target)


enable_pre_allocated_outputs = _changes_nothing
enable_output_allocator = _changes_nothing
optimization_profile = _changes_nothing
runtime_cache = _changes_nothing
runtime_config = _changes_nothing
set_dynamic_shapes_kernel_strategy = _changes_nothing


def set_multi_device_safe_mode(mode: bool) -> AbstractContextManager[None]:
    return nullcontext()


def automatic_weight_budget(device: torch.device) -> int | None:
    """None on the CPU, where the weights are already."""
    return None if device.type == "cpu" else int(_SHARE_FOR_WEIGHTS * torch.cuda.mem_get_info(device)[0])


class weight_streaming:
    """Sets how many bytes of weights stay on the device. As a context, it restores the budget at its end."""

    def __init__(self, module: nn.Module) -> None:
        self._engine = engine_of(module)
        self._first_budget = self._engine.weight_budget
        self.total_device_budget = self._engine.report().memory.weight_bytes

    @property
    def device_budget(self) -> int:
        budget = self._engine.weight_budget
        return self.total_device_budget if budget is None else min(budget, self.total_device_budget)

    @device_budget.setter
    def device_budget(self, budget: int) -> None:
        """TensorRT's budget may be 0, since it leaves out the weights in flight. Ours counts them."""
        if budget < 0:
            raise Error(f"device_budget cannot be negative, but is {budget}.")
        budget = max(int(budget), self._engine.smallest_weight_budget())
        self._engine.set_weight_budget(budget if budget < self.total_device_budget else None)

    def get_automatic_weight_streaming_budget(self) -> int:
        free = automatic_weight_budget(self._engine.device)
        return (
            self.total_device_budget
            if free is None
            else min(self.device_budget + free, self.total_device_budget)
        )

    def __enter__(self) -> weight_streaming:
        return self

    def __exit__(self, *exception: object) -> None:
        self._engine.set_weight_budget(self._first_budget)
