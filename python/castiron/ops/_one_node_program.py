"""The JSON that torch.export would write for one call of an operator.

Export itself takes far longer than compiling the result, and cannot run inside an operator.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Json = dict[str, Any]

# The codes of torch/_export/serde/schema.py, which takes a second to import.
_DTYPE_CODES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bool: 12,
    torch.bfloat16: 13,
    torch.float8_e4m3fn: 29,
    torch.float8_e5m2: 30,
}
_STRIDED_LAYOUT = 7
_SCHEMA_MAJOR = 8


@dataclass(frozen=True)
class Axis:
    """A size that changes from call to call without another compilation."""

    name: str
    typical: int  # what tiles are chosen for
    most: int | None = None  # lets kernels index in 32 bits; a larger call gets an engine without the bound


Size = int | Axis


@dataclass(frozen=True)
class TensorType:
    dtype: torch.dtype
    shape: tuple[Size, ...]
    axis_order: tuple[int, ...]  # in memory, outermost first

    def example(self) -> Tensor:
        return torch.empty_permuted(
            [example_of(size) for size in self.shape], self.axis_order, dtype=self.dtype, device="meta"
        )


def example_of(argument: Any) -> Any:
    """An argument's value at the typical sizes."""
    if isinstance(argument, tuple):
        return [example_of(element) for element in argument]
    if isinstance(argument, TensorType):
        return argument.example()
    return argument.typical if isinstance(argument, Axis) else argument


def program_json(target: str, arguments: Mapping[str, Any], results: Sequence[Tensor]) -> str:
    """`arguments` holds TensorTypes, Axes, constants and tuples of those. `results` are examples."""
    writer = _GraphWriter()
    inputs = [{"name": name, "arg": writer.argument(name, value)} for name, value in arguments.items()]
    outputs = [writer.tensor(f"result{i}", result.shape, result) for i, result in enumerate(results)]
    node = {"target": f"torch.ops.{target}", "inputs": inputs, "outputs": outputs, "metadata": {}}
    module = {
        "graph": {
            "inputs": writer.placeholders,
            "outputs": outputs,
            "nodes": [{**node, "name": target.split(".")[1]}],
            "tensor_values": writer.tensors,
            "sym_int_values": writer.integers,
            "sym_bool_values": {},
        },
        "signature": {
            "input_specs": [{"user_input": {"arg": each}} for each in writer.placeholders],
            "output_specs": [{"user_output": {"arg": each}} for each in outputs],
        },
        "module_call_graph": [{"signature": {"in_spec": "", "out_spec": ""}}],
    }
    version = {"major": _SCHEMA_MAJOR}
    return json.dumps({"schema_version": version, "graph_module": module, "range_constraints": writer.ranges})


class _GraphWriter:
    def __init__(self) -> None:
        self.placeholders: list[Json] = []
        self.tensors: Json = {}
        self.integers: Json = {}
        self.ranges: Json = {}

    def argument(self, name: str, value: Any) -> Json:
        if isinstance(value, tuple):
            elements = [self.argument(f"{name}[{i}]", element) for i, element in enumerate(value)]
            return {"as_string_to_argument": {str(i): element for i, element in enumerate(elements)}}
        if isinstance(value, TensorType):
            self.placeholders.append(self.tensor(name, value.shape, value.example()))
        elif isinstance(value, Axis):
            self.integers[name] = self._size(value)
            self.placeholders.append({"as_sym_int": {"as_name": name}})
        else:
            return _constant(value)
        return self.placeholders[-1]

    def tensor(self, name: str, shape: Sequence[Size], example: Tensor) -> Json:
        self.tensors[name] = {
            "dtype": _DTYPE_CODES[example.dtype],
            "sizes": [self._size(size) for size in shape],
            "strides": [self._size(stride) for stride in example.stride()],
            "storage_offset": self._size(0),
            "layout": _STRIDED_LAYOUT,
            "device": {"type": "cpu"},  # the compiler's target replaces it
        }
        return {"as_tensor": {"name": name}}

    def _size(self, size: Size) -> Json:
        if not isinstance(size, Axis):
            return {"as_int": size}
        self.ranges[size.name] = {"min_val": 1, "max_val": size.most}
        return {"as_expr": {"expr_str": size.name, "hint": {"as_int": size.typical}}}


def _constant(value: Any) -> Json:
    if value is None:
        return {"as_none": True}
    if isinstance(value, torch.dtype):
        return {"as_scalar_type": _DTYPE_CODES[value]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"as_float": json.dumps(value)}  # "Infinity", "-Infinity" or "NaN"
    kinds = {bool: "as_bool", int: "as_int", float: "as_float", str: "as_string"}
    return {kinds[type(value)]: value}
