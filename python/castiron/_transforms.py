"""Autograd and PyTorch's tracers cannot see what an engine does. Each would go on with a wrong result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from castiron._absent_runner import AbsentRunner
from castiron._native import Error, Runner


class RefuseBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, runner: Runner | AbsentRunner, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(runner.run(inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise Error("a compiled module has no backward. Train the original model, or detach the inputs.")


def any_requires_grad(inputs: Sequence[Tensor]) -> bool:
    for tensor in inputs:  # noqa: SIM110  # any() over a generator takes twice as long, on every call
        if getattr(tensor, "requires_grad", False):
            return True
    return False


def refuse_transforms(inputs: Sequence[Tensor]) -> None:
    """This runs at every call, so each check starts with a flag."""
    if torch._C._is_tracing() or (is_in_torch_dispatch_mode() and _is_recording_a_graph()):
        raise Error("a compiled module cannot be traced or exported. Use the original model, or `save`.")
    if forward_ad._current_level >= 0 and any(map(_has_tangent, inputs)):
        raise Error("a compiled module has no forward-mode derivative. Use the original model.")


def _is_recording_a_graph() -> bool:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # slow to import

    return get_proxy_mode() is not None


def _has_tangent(value: object) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None
