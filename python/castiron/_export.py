"""From a model to what the compiler reads."""

from __future__ import annotations

from collections import namedtuple
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._export.serde import schema, serialize
from torch._export.verifier import TrainingIRVerifier
from torch.export import ExportedProgram, ExportGraphSignature, ShapesCollection
from torch.export.graph_signature import InputKind
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from castiron._call_structure import name_return_types
from castiron._fake_corrections import corrected_fakes
from castiron._native import Error
from castiron._recurrent import traced_by_shape
from castiron._serializer import make_serializer
from castiron._watch import tensors_of


def export(
    model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None, dynamic_shapes: Any
) -> ExportedProgram:
    args, kwargs, dynamic_shapes = _with_distinct_tensors(model, args, kwargs, dynamic_shapes)

    def trace() -> ExportedProgram:
        with torch.no_grad(), traced_by_shape(), corrected_fakes():
            return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)

    if dynamic_shapes is not None:
        # Attention stays whole in the graph, but tracing it adds the guards of the kernel that PyTorch would
        # pick, such as a length divisible by 8. The plain kernel has none. A model that relies on a fused
        # kernel's output strides fails here, and is traced again below, where any other failure is reported.
        with suppress(Exception), sdpa_kernel(SDPBackend.MATH):
            return trace()
    try:
        return trace()
    except Exception as error:  # export runs the user's code, which may raise anything
        raise Error(f"torch.export failed on {type(model).__name__}: {error}") from error


def graph_json(program: ExportedProgram, module: fx.GraphModule | None = None) -> str:
    """The JSON that torch.export.save would write, with `module` in place of the program's own graph.

    PyTorch's own entry point also pickles the weights and canonicalises a copy of the graph, which takes
    seconds and changes nothing that we read.
    """
    name_return_types()
    _name_tuple_classes(program.call_spec.in_spec)
    _name_tuple_classes(program.call_spec.out_spec)
    serializer = make_serializer(program)
    try:
        serialized = schema.ExportedProgram(
            graph_module=serializer.serialize(program.graph_module if module is None else module),
            opset_version={"aten": torch._C._get_max_operator_version()},
            range_constraints=serialize.serialize_range_constraints(program.range_constraints),
            schema_version=schema.SchemaVersion(*schema.SCHEMA_VERSION),
            verifiers=[verifier.dialect for verifier in program.verifiers],
            torch_version=torch.__version__,
            guards_code=program._guards_code,
        )
    except (serialize.SerializeError, NotImplementedError, KeyError) as error:  # a dtype without a code
        raise Error(f"PyTorch cannot serialise the exported program: {error}") from error
    return serialize._to_json_bytes(serialized).decode()


def weights_of(program: ExportedProgram) -> dict[str, Tensor]:
    """Parameters, buffers and constants by name. They share the model's memory."""
    values = {**program.state_dict, **program.constants}
    return {
        name: value.detach().resolve_conj().resolve_neg()
        for name, value in values.items()
        if isinstance(value, Tensor)
    }


def weight_identities(program: ExportedProgram) -> dict[str, str]:
    """Text that is equal for tied weights. Tensors without memory are tied to nothing."""
    return {
        name: f"{weight.device} {weight.data_ptr()} {weight.stride()}"
        for name, weight in weights_of(program).items()
        if weight.layout == torch.strided and type(weight) is Tensor and weight.data_ptr()
    }


def move_weights_to_cpu(program: ExportedProgram) -> None:
    """The program's parameters and buffers are its model's own objects, so the model moves too."""
    moved: dict[str, Tensor] = {}
    identities = weight_identities(program)
    for name, weight in [*program.named_parameters(), *program.named_buffers()]:
        identity = identities.get(name, name)
        if identity not in moved:
            moved[identity] = weight.data.cpu()
        weight.data = moved[identity]
    torch.cuda.empty_cache()


def graph_inputs(program: ExportedProgram, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """What the program's graph takes for one call. Buffers are copied, since the graph may write them."""
    inputs = program._graph_module_flat_inputs(args, kwargs)
    return [
        value.clone() if spec.kind == InputKind.BUFFER else value
        for spec, value in zip(program.graph_signature.input_specs, inputs, strict=True)
    ]


def with_graph(
    program: ExportedProgram,
    graph: fx.Graph,
    signature: ExportGraphSignature,
    constants: dict[str, Any],
    out_spec: pytree.TreeSpec,
) -> ExportedProgram:
    """A program that is called as `program` is, but runs `graph`."""
    entry = program.module_call_graph[0]
    assert entry.signature is not None
    used = {spec.target for spec in signature.input_specs}
    return ExportedProgram(
        root=program.graph_module,
        graph=graph,
        graph_signature=signature,
        state_dict={name: value for name, value in program.state_dict.items() if name in used},
        range_constraints=program.range_constraints,
        module_call_graph=[replace(entry, signature=replace(entry.signature, out_spec=out_spec))],
        example_inputs=program.example_inputs,
        constants=constants,
        verifiers=[TrainingIRVerifier],
    )


def example_device(program: ExportedProgram) -> torch.device:
    """Where the program was exported to run: a GPU if any input or weight was on one."""
    values = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    devices = [value.device for value in reversed(values) if isinstance(value, Tensor)]  # inputs come last
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


def _with_distinct_tensors(
    model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None, dynamic_shapes: Any
) -> tuple[tuple[Any, ...], dict[str, Any] | None, Any]:
    """Given one tensor for two inputs, or a weight for an input, export would read only one of them."""
    weights = tensors_of(model).values() if isinstance(model, nn.Module) else ()
    examples = [id(each) for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
    if len(set(examples) - set(map(id, weights))) == len(examples):
        return args, kwargs, dynamic_shapes
    if isinstance(dynamic_shapes, ShapesCollection):  # which knows the tensors by identity
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
    args, kwargs = pytree.tree_map_only(Tensor, Tensor.detach, (args, kwargs))
    return args, kwargs, dynamic_shapes


def _name_tuple_classes(spec: pytree.TreeSpec) -> None:
    """Export takes any named tuple, but can only serialise one whose class has been given a name."""
    if spec.type is namedtuple and spec.context not in pytree.SUPPORTED_SERIALIZED_TYPES:
        name = f"{spec.context.__module__}.{spec.context.__qualname__}"
        pytree._register_namedtuple(spec.context, serialized_type_name=name)
    for child in spec.children():
        _name_tuple_classes(child)
