"""Hooks on the graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from castiron._host import Operator, overloads_in
from castiron._native import Error
from castiron.torch_tensorrt._extensions import decompositions

__all__ = ["_aten_lowering_pass", "register_torch_trt_decomposition"]

Function = TypeVar("Function", bound=Callable[..., Any])


def register_torch_trt_decomposition(
    aten_op: Operator, registry: dict[Any, Callable[..., Any]] | None = None
) -> Callable[[Function], Function]:
    """From now on, programs are compiled with the decorated function in place of the op."""

    def register(function: Function) -> Function:
        overloads = overloads_in([aten_op], "register_torch_trt_decomposition")
        (decompositions if registry is None else registry).update(dict.fromkeys(overloads, function))
        return function

    return register


def _aten_lowering_pass(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error(
        "_aten_lowering_pass is not supported: such a pass expects Torch-TensorRT's decomposed graph. Change "
        "the model or its exported program before compiling it."
    )
