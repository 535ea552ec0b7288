"""Serves an engine's host calls through torch.ops."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils import _pytree as pytree

from castiron import _native
from castiron._native import Error
from castiron._report import HostCall

Operator = str | OpOverload | OpOverloadPacket | Callable[..., Any]


class FallbackWarning(UserWarning):
    """Part of a compiled model runs in PyTorch, though that was not asked for."""


def overloads_in(operators: Iterable[Operator], option: str) -> set[OpOverload]:
    """What `option` means by "aten.sort", "torch.ops.aten.sort.default" or such objects."""
    overloads = set()
    for operator in operators:
        found = _find(operator) if isinstance(operator, str) else getattr(operator, "_opoverload", operator)
        if isinstance(found, OpOverloadPacket):
            overloads |= {getattr(found, overload) for overload in found.overloads()}
        elif isinstance(found, OpOverload):
            overloads.add(found)
        else:
            raise Error(f"{option} has {operator!r}, which is not an operator in torch.ops.")
    return overloads


def serve(calls: Iterable[HostCall]) -> None:
    """Makes the operators available to the engines that start from now on."""
    for name in {call.name for call in calls}:
        operator = _find(name)
        if not isinstance(operator, OpOverload):
            raise Error(
                f"this engine calls {name}, which PyTorch does not know yet. "
                "Import the module that defines it before loading."
            )
        _native.register_host_function(name, _host_function(operator))


def warn_of_fallbacks(calls: Iterable[HostCall], asked_for: Iterable[OpOverload]) -> None:
    expected = {str(operator) for operator in asked_for}
    reasons = {call.name: call.reason for call in calls if call.name not in expected}
    if reasons:
        lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
        message = f"these operators will run in PyTorch. Pass strict=True to make that an error.{lines}"
        warnings.warn(message, FallbackWarning, stacklevel=3)


def _find(name: str) -> object:
    found: object = torch.ops
    for part in name.removeprefix("torch.ops.").replace("::", ".").split("."):
        found = getattr(found, part, None)
    return found


def _host_function(operator: OpOverload) -> Callable[[dict[str, Any]], list[Any]]:
    def call(arguments: dict[str, Any]) -> list[Any]:
        try:
            # The program's casts are already in the engine.
            with torch.no_grad(), torch._C._DisableAutocast():
                return [_finished(operator, result) for result in pytree.tree_leaves(operator(**arguments))]
        except Exception as error:  # the operator is the user's code, which may raise anything
            raise Error(f"{operator} failed in PyTorch: {error}") from error

    return call


def _finished(operator: OpOverload, result: Any) -> Any:
    if not isinstance(result, Tensor):
        return result
    if operator.namespace == "_c10d_functional":
        # PyTorch finds a collective's pending work by its tensor, which the engine will only know by address.
        result = torch.ops._c10d_functional.wait_tensor(result)
    return result.detach().resolve_conj().resolve_neg()
