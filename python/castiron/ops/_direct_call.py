"""Calls an operator's kernel without PyTorch's dispatcher, where that would have nothing to do.

The way into the dispatcher and back to Python, once for autograd and once for the kernel, takes longer than
the smaller operators take on a GPU.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload

_TENSOR_TYPES = (Tensor, torch.nn.Parameter)


def _bits_of(*names: str) -> int:
    keys = DispatchKeySet(DispatchKey.Undefined)
    for name in names:
        keys = keys.add(getattr(DispatchKey, name))
    return keys.raw_repr()


# Any other key belongs to a mode, a transform, a tracer or a special kind of tensor.
_SPECIAL_KEYS = ~_bits_of(
    "BackendSelect",
    "ADInplaceOrView",
    "CPU",
    "CUDA",
    "AutogradCPU",
    "AutogradCUDA",
    "AutocastCPU",
    "AutocastCUDA",
)


def with_direct_path(
    operator: OpOverload,
    fake: Callable[..., Any],
    kernel: Callable[..., Any],
    backward: Callable[..., Any],
    setup_context: Callable[..., None] | None,
) -> Callable[..., Any]:
    """A function that does what `operator` does. That must return no list, and write to no argument."""
    hints = typing.get_type_hints(fake)
    exact_types = [_exact_types(hints[name]) for name in inspect.signature(fake).parameters]

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = kernel(*arguments)
        if setup_context is not None:
            setup_context(ctx, arguments, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    differentiable: Any = type(operator.name().replace("::", "_"), (torch.autograd.Function,), methods)

    def call(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling() or keywords or not _is_plain(arguments, exact_types):
            return operator(*arguments, **keywords)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return differentiable.apply(*arguments)
        return kernel(*arguments)

    return call


def _exact_types(hint: Any) -> set[Any]:
    """Those that the dispatcher passes on as they are. No argument has the type `list[int]` or the like."""
    choices = set(typing.get_args(hint)) if isinstance(hint, types.UnionType) else {hint}
    return choices | set(_TENSOR_TYPES) if Tensor in choices else choices


def _is_plain(arguments: Sequence[Any], exact_types: Sequence[set[Any]]) -> bool:
    is_watched = torch._C._is_torch_function_mode_enabled() or torch._C._autograd._profiler_enabled()
    if is_watched or len(arguments) != len(exact_types):
        return False
    keys = torch._C._dispatch_tls_local_include_set().raw_repr()
    for argument, allowed in zip(arguments, exact_types, strict=True):
        if type(argument) not in allowed:
            return False
        if type(argument) in _TENSOR_TYPES:
            keys |= torch._C._dispatch_keys(argument).raw_repr()
    return not keys & _SPECIAL_KEYS
