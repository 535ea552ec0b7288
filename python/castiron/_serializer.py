"""PyTorch's graph serialiser, extended to what export traces but it cannot write."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._export.serde import schema, serialize
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import SymBoolArgument

# PyTorch 2.16's schema has these, but 2.11's does not.
_LATER_DTYPE_CODES = {torch.float8_e8m0fnu: 33, torch.uint32: 34, torch.uint64: 35}


def make_serializer(program: ExportedProgram) -> Any:
    # The class is final, so this replaces the methods of one instance.
    base = serialize.GraphModuleSerializer
    serializer: Any = base(program.graph_signature, program.module_call_graph)

    def serialize_input(argument: Any, schema_type: Any = None) -> Any:
        """Writes a list of mixed kinds, such as the int and the tensor that a loop carries, as a dict."""
        try:
            return base.serialize_input(serializer, argument, schema_type)
        except serialize.SerializeError:
            if not isinstance(argument, tuple | list):
                raise
        return serialize_input({str(position): element for position, element in enumerate(argument)})

    def serialize_sym_op_inputs(function: Any, arguments: Any) -> Any:
        """Takes any function on sizes, such as `math.ceil`."""
        if isinstance(function, OpOverload):
            return base.serialize_sym_op_inputs(serializer, function, arguments)
        return serializer.serialize_hoo_inputs(arguments, {})

    def serialize_argument_spec(spec: Any) -> Any:
        """Takes a bool among the outputs."""
        if isinstance(spec, SymBoolArgument):
            return schema.Argument.create(as_sym_bool=schema.SymBoolArgument.create(as_name=spec.name))
        return base.serialize_argument_spec(serializer, spec)

    def serialize_tensor_output(name: str, example: Tensor) -> Any:
        """Takes a result such as flash attention's uint64 random state, for the importer to judge."""
        if example.dtype not in _LATER_DTYPE_CODES:
            return base.serialize_tensor_output(serializer, name, example)
        result = base.serialize_tensor_output(
            serializer, name, example.new_empty(example.shape, dtype=torch.uint8)
        )
        serializer.graph_state.tensor_values[name].dtype = _LATER_DTYPE_CODES[example.dtype]
        return result

    serializer.serialize_tensor_output = serialize_tensor_output
    serializer.serialize_input = serialize_input
    serializer.serialize_sym_op_inputs = serialize_sym_op_inputs
    serializer.serialize_argument_spec = serialize_argument_spec
    return serializer
