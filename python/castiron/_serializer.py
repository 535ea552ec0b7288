"""PyTorch's graph serialiser, extended to what export traces but it cannot write."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, fx
from torch._export.serde import schema, serialize
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import SymBoolArgument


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
        """Takes the unused result, such as flash attention's uint64 random state, whose dtype has no code."""
        if example.dtype not in serialize._TORCH_TO_SERIALIZE_DTYPE:
            if _is_used(name, example.dtype, program.graph_module):
                raise serialize.SerializeError(
                    f"'{name}' is {example.dtype}, which Castiron does not support."
                )
            example = example.new_empty(example.shape, dtype=torch.int64)
        return base.serialize_tensor_output(serializer, name, example)

    serializer.serialize_tensor_output = serialize_tensor_output
    serializer.serialize_input = serialize_input
    serializer.serialize_sym_op_inputs = serialize_sym_op_inputs
    serializer.serialize_argument_spec = serialize_argument_spec
    return serializer


def _is_used(name: str, dtype: torch.dtype, module: fx.GraphModule) -> bool:
    """Subgraphs may repeat a name, so the dtype must match too."""
    graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
    return any(
        node.name == name and bool(node.users) and getattr(node.meta.get("val"), "dtype", None) == dtype
        for graph in graphs
        for node in graph.nodes
    )
