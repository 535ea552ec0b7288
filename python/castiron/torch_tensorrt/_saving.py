"""save and load. The files are PyTorch's own, and hold the one op of `_engine_op`."""

from __future__ import annotations

import operator
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.utils import _pytree as pytree

from castiron import _export
from castiron._native import Error
from castiron.torch_tensorrt._engine_op import ENGINE_FILE, engine_tensor
from castiron.torch_tensorrt._graph_module import engine_of


def save(
    module: nn.Module | ExportedProgram,
    file_path: str | PathLike[str] = "",
    *,
    extra_files: dict[str, str] | None = None,
    output_format: str = "exported_program",
    pickle_protocol: int = 2,
    **tracing_options: Any,
) -> None:
    """Nothing is traced again, so `inputs`, `dynamic_shapes`, `retrace` and their kin are not needed."""
    if output_format not in ("exported_program", "torchscript"):
        raise Error(
            f"output_format='{output_format}' is not supported. Use 'exported_program' or 'torchscript'. "
            "To run without Python, save the engine alone: module._run_on_acc_0.save(path)."
        )
    if output_format == "torchscript":
        _require_torchscript()
    if not file_path:
        raise Error("save needs a file_path.")
    program = module if isinstance(module, ExportedProgram) else _as_program(module)
    with written_whole(file_path) as draft:
        if output_format == "exported_program":
            torch.export.save(program, draft, extra_files=extra_files, pickle_protocol=pickle_protocol)
        else:
            torch.jit.save(_as_script(program), draft, _extra_files=extra_files)


def load(
    file_path: str | PathLike[str] = "",
    extra_files: dict[str, Any] | None = None,
    *,
    format: str | None = None,
    **options: Any,
) -> Any:
    """An ExportedProgram or a TorchScript module. The file holds pickles and machine code: trust it."""
    if format is not None:
        raise Error(f"format='{format}' is not supported.")
    try:
        with zipfile.ZipFile(file_path) as archive:
            is_exported = any(name.endswith("/archive_format") for name in archive.namelist())
    except (OSError, zipfile.BadZipFile) as error:
        raise Error(f"cannot load '{file_path}': {error}. For an engine file, use castiron.load.") from error
    if is_exported:
        with open(file_path, "rb") as file:  # Given a path, PyTorch warns unless it ends in .pt2.
            return torch.export.load(file, extra_files=extra_files, **options)
    _require_torchscript()
    return torch.jit.load(file_path, _extra_files=extra_files, **options)


@contextmanager
def written_whole(path: str | PathLike[str]) -> Iterator[Path]:
    """Gives a draft to write, which then takes the place of `path`. A failure leaves that as it was."""
    try:
        with TemporaryDirectory(prefix=".castiron-", dir=Path(path).parent) as folder:
            draft = Path(folder, "model.pt2")  # PyTorch warns of any other suffix for a program.
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    except (OSError, RuntimeError) as error:  # PyTorch's writer reports a full disk as the second
        raise Error(f"cannot write '{path}': {error}") from error


def _require_torchscript() -> None:
    if not hasattr(torch.jit, "trace"):
        raise Error(
            f"PyTorch {torch.__version__} has no TorchScript. Save with output_format='exported_program'."
        )


def _as_script(program: ExportedProgram) -> Any:
    # Tracing runs the engine, which may write to its inputs.
    args, kwargs = pytree.tree_map_only(Tensor, Tensor.clone, program.example_inputs)
    if kwargs:
        raise Error("TorchScript takes no keyword inputs. Use output_format='exported_program'.")
    unchecked: Any = program.module(check_guards=False)
    unchecked.validate_inputs = False  # The engine checks them, and the tracer could not.
    return torch.jit.trace(unchecked, args, check_trace=False, strict=False)


def _as_program(module: nn.Module) -> ExportedProgram:
    engine = engine_of(module)
    if not isinstance(module, fx.GraphModule):
        raise Error(f"save takes what compile returned. A {type(module).__name__} has a save of its own.")
    engine_file = engine_tensor(engine, weights=not module.meta["strip_weights"])
    return _program_that_runs(engine_file, module.meta["interface"].program)


def _program_that_runs(engine_file: Tensor, interface: ExportedProgram) -> ExportedProgram:
    signature = interface.graph_signature
    input_specs = [spec for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
    outputs = [
        (spec, value)
        for spec, value in zip(signature.output_specs, interface.graph.output_node().args[0], strict=True)
        if spec.kind == OutputKind.USER_OUTPUT
    ]
    examples = {node.name: node.meta["val"] for node in interface.graph.find_nodes(op="placeholder")}
    results = [value.meta["val"] for _, value in outputs if isinstance(value, fx.Node)]
    if any(
        isinstance(each, torch.SymInt | torch.SymFloat | torch.SymBool)
        for each in (*examples.values(), *results)
    ):
        raise Error(
            "this module takes or returns a Python number that can change, which only an engine file can "
            "hold. Use module._run_on_acc_0.save(path)."
        )

    graph = fx.Graph()

    def add(node: fx.Node, example: Any) -> fx.Node:
        node.meta["val"] = example
        return node

    def placeholder(name: str, example: Any) -> fx.Node:
        node = add(graph.placeholder(name), example)
        node.name = name  # FX avoids names such as `input`
        return node

    file = placeholder(ENGINE_FILE, results[0].fake_mode.from_tensor(engine_file, static_shapes=True))
    inputs = [placeholder(spec.arg.name, examples[spec.arg.name]) for spec in input_specs]
    tensors = [node for node in inputs if isinstance(node.meta["val"], Tensor)]
    run = add(graph.call_function(torch.ops.castiron_engine.run.default, (file, tensors)), results)
    items = iter(
        [add(graph.call_function(operator.getitem, (run, i)), each) for i, each in enumerate(results)]
    )
    returned = [next(items) if isinstance(value, fx.Node) else value for _, value in outputs]
    graph.output(tuple(returned))

    output_specs = [
        OutputSpec(spec.kind, TensorArgument(value.name), None) if isinstance(value, fx.Node) else spec
        for (spec, _), value in zip(outputs, returned, strict=True)
    ]
    file_spec = InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(ENGINE_FILE), ENGINE_FILE)
    return _export.with_graph(
        interface,
        graph,
        ExportGraphSignature([file_spec, *input_specs], output_specs),
        {ENGINE_FILE: engine_file},
        interface.call_spec.out_spec,
    )
