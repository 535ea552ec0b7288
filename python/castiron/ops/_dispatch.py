"""Makes a torch.library operator of a lowering in src/import/fused.

In a compiled model such an operator is lowered like any other. Called eagerly, it runs an engine of that one
node, which is compiled once for each device, set of options and static part of the shapes.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from castiron import _native
from castiron._native import Error
from castiron._target import resolve_target
from castiron.ops._direct_call import with_direct_path
from castiron.ops._one_node_program import Axis, Size, TensorType, example_of, program_json

__all__ = ["Axis", "Dynamic", "define_operator", "portable"]

# By argument: the Axis that an int is, or the dynamic axes of a tensor or of each one in a list.
Dynamic = Mapping[str, Axis | Mapping[int, Axis]]

_MOST_REMEMBERED_CALLS = 1024

_library = torch.library.Library("castiron", "FRAGMENT")
_is_portable = False  # not local to a thread, because autograd has threads of its own


@contextmanager
def portable(enabled: bool = True) -> Iterator[None]:
    """Makes eager calls, on all threads, take the path of a GPU that has no tuned kernels."""
    global _is_portable
    previous, _is_portable = _is_portable, enabled
    try:
        yield
    finally:
        _is_portable = previous


def define_operator(
    name: str,
    *,
    dynamic: Dynamic | Callable[..., Dynamic],
    mutates: Sequence[str] = (),
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function that checks the arguments and returns empty results: the fake kernel.

    Args:
        dynamic: The sizes that one engine serves all values of, or a function of the arguments that says so.
        mutates: The arguments that the lowering writes.
        backward, setup_context: As `torch.library.register_autograd` takes them.
    """

    def refuse_backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise Error(f"castiron::{name} has no derivative. Detach its inputs.")

    def define(fake: Callable[..., Any]) -> Callable[..., Any]:
        schema = torch.library.infer_schema(fake, mutates_args=mutates)
        _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
        operator: OpOverload = getattr(torch.ops.castiron, name).default
        kernel = _EagerKernel(operator, fake, dynamic, mutates)
        for dispatch_key in ("CPU", "CUDA"):
            _library.impl(name, kernel.run, dispatch_key)
        torch.library.register_fake(operator, fake, lib=_library)
        if mutates:
            return operator
        gradients = backward or refuse_backward
        torch.library.register_autograd(operator, gradients, setup_context=setup_context, lib=_library)
        if "Tensor[]" in schema.partition("->")[2]:
            return operator
        return with_direct_path(operator, fake, kernel.run, gradients, setup_context)

    return define


@dataclasses.dataclass(frozen=True)
class _Engine:
    runner: _native.Runner
    inputs: list[int]  # the positions of the arguments that it takes
    result_type: type  # Tensor, tuple, list or NoneType


class _EagerKernel:
    def __init__(
        self,
        operator: OpOverload,
        fake: Callable[..., Any],
        dynamic: Dynamic | Callable[..., Dynamic],
        mutates: Sequence[str],
    ) -> None:
        parameters = inspect.signature(fake).parameters
        self._operator = operator
        self._fake = fake
        self._dynamic = dynamic
        self._names = list(parameters)
        self._defaults = tuple(parameter.default for parameter in parameters.values())
        self._written = [self._names.index(name) for name in mutates]
        self._engines: dict[tuple[Any, ...], _Engine] = {}
        self._checked_calls: dict[tuple[Any, ...], _Engine] = {}

    def run(self, *given: Any) -> Any:
        arguments = given + self._defaults[len(given) :]
        call = (_is_portable, *map(_summary_of, arguments))
        engine = self._checked_calls.get(call)
        if engine is None:
            if len(self._checked_calls) >= _MOST_REMEMBERED_CALLS:
                self._checked_calls.clear()
            engine = self._checked_calls[call] = self._engine_for(arguments)

        inputs: list[Tensor] = []
        for position in engine.inputs:
            argument = arguments[position]
            if isinstance(argument, list):
                inputs += argument
            else:
                inputs.append(_as_tensor(argument) if type(argument) is int else argument)
        results = engine.runner.run(inputs)
        for position in self._written:
            torch.autograd.graph.increment_version(arguments[position])

        if engine.result_type is Tensor:
            return results[0]
        return None if engine.result_type is type(None) else engine.result_type(results)

    def _engine_for(self, arguments: tuple[Any, ...]) -> _Engine:
        named = dict(zip(self._names, arguments, strict=True))
        device = _common_device(named)
        self._fake(*pytree.tree_map_only(Tensor, _on_meta, arguments))
        dynamic = self._dynamic(*arguments) if callable(self._dynamic) else self._dynamic
        types = tuple(_type_of(value, dynamic.get(name)) for name, value in named.items())
        key = (device, _is_portable, types)
        if key not in self._engines:
            self._engines[key] = self._compile(types, device)
        return self._engines[key]

    def _compile(self, types: tuple[Any, ...], device: torch.device) -> _Engine:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise Error(
                f"{self._operator.name()} has yet to be compiled for these arguments, which cannot be "
                "done while a CUDA graph is being captured. Call it once before."
            )
        results = self._fake(*example_of(types))
        graph = program_json(
            str(self._operator),
            dict(zip(self._names, types, strict=True)),
            [] if results is None else pytree.tree_leaves(results),
        )
        program = _native.compile(graph, resolve_target(device, device).name, _is_portable, False, False)
        inputs = [
            position
            for position, each in enumerate(types)
            if any(isinstance(leaf, TensorType | Axis) for leaf in pytree.tree_leaves(each))
        ]
        options = _native.StartOptions()
        options.keeps_scratch = False  # there is an engine for each shape, and PyTorch's allocator is quick
        return _Engine(program.start({}, device.index or 0, None, options), inputs, type(results))


@functools.lru_cache(_MOST_REMEMBERED_CALLS)
def _as_tensor(size: int) -> Tensor:
    return torch.tensor(size, device="cpu")


def _summary_of(argument: Any) -> Any:
    """All that the checks and the choice of an engine depend on."""
    if isinstance(argument, Tensor):
        return argument.dtype, argument.shape, argument.stride(), argument.device
    return tuple(map(_summary_of, argument)) if isinstance(argument, list) else argument


def _on_meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _common_device(arguments: Mapping[str, Any]) -> torch.device:
    (first, device), *others = (
        (name, leaf.device)
        for name, value in arguments.items()
        for leaf in pytree.tree_leaves(value)
        if isinstance(leaf, Tensor)
    )
    for name, other in others:
        if other != device:
            raise Error(f"'{name}' is on {other}, but '{first}' is on {device}. Move it there.")
    return device


def _type_of(argument: Any, dynamic: Axis | Mapping[int, Axis] | None) -> Any:
    if isinstance(argument, list):
        return tuple(_type_of(element, dynamic) for element in argument)
    if not isinstance(argument, Tensor):
        return _size_of(argument, dynamic) if isinstance(dynamic, Axis) and argument is not None else argument
    assert not isinstance(dynamic, Axis)
    axes = {axis % argument.dim(): symbol for axis, symbol in (dynamic or {}).items()}
    shape = tuple(_size_of(size, axes[i]) if i in axes else size for i, size in enumerate(argument.shape))
    return TensorType(argument.dtype, shape, _axis_order(argument))


def _size_of(size: int, axis: Axis) -> Size:
    if size <= 0:  # a symbol is at least 1
        return size
    return axis if axis.most is None or size <= axis.most else dataclasses.replace(axis, most=None)


def _axis_order(tensor: Tensor) -> tuple[int, ...]:
    """That of a dense tensor. The engine copies any other to row-major order."""
    row_major = tuple(range(tensor.dim()))
    by_stride = tuple(sorted(row_major, key=tensor.stride, reverse=True))
    is_permuted = not tensor.is_contiguous() and tensor.permute(by_stride).is_contiguous()
    return by_stride if is_permuted else row_major
