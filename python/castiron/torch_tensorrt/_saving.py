"""save and load. The files are PyTorch's own, and hold one op that runs an engine file kept as a tensor."""

from __future__ import annotations

import ctypes
import operator
import zipfile
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.utils import _pytree as pytree

import castiron
from castiron import _export
from castiron._native import Error
from castiron.torch_tensorrt._graph_module import engine_of

ENGINE_FILE = "castiron_engine_file"

_library = torch.library.Library("castiron_engine", "DEF")
_library.define("run(Tensor engine_file, Tensor(a!)[] inputs) -> Tensor[]")


def _run(engine_file: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    return engine_in(engine_file)._runner.run(inputs)


_library.impl("run", _run, "CompositeExplicitAutograd")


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
    if not file_path:
        raise Error("save needs a file_path.")
    program = module if isinstance(module, ExportedProgram) else _as_program(module)
    # The file appears whole or not at all. PyTorch warns of any other name than this for a program.
    with TemporaryDirectory(dir=Path(file_path).parent) as folder:
        draft = Path(folder, "model.pt2")
        if output_format == "exported_program":
            torch.export.save(program, draft, extra_files=extra_files, pickle_protocol=pickle_protocol)
        else:
            torch.jit.save(_as_script(program), draft, _extra_files=extra_files)
        draft.replace(file_path)


def load(
    file_path: str | PathLike[str] = "",
    extra_files: dict[str, Any] | None = None,
    *,
    format: str | None = None,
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
            return torch.export.load(file, extra_files=extra_files)
    return torch.jit.load(file_path, _extra_files=extra_files)


def engine_bytes(engine: castiron.Module, weights: bool = True) -> bytes:
    with TemporaryDirectory() as folder:
        engine.save(path := Path(folder, "engine.iron"), weights=weights)
        return path.read_bytes()


def engine_from(data: bytes | memoryview) -> castiron.Module:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "engine.iron")).write_bytes(data)
        return castiron.load(path)


def engine_in(engine_file: Tensor) -> castiron.Module:
    """Loaded at first use, and then kept for as long as the tensor is."""
    attributes = vars(engine_file)
    if "engine" not in attributes:
        on_host = engine_file.cpu()
        data = (ctypes.c_char * on_host.numel()).from_address(on_host.data_ptr())
        attributes["engine"] = engine_from(memoryview(data))
    engine: castiron.Module = attributes["engine"]
    return engine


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
    data = engine_bytes(engine, weights=not module.meta["strip_weights"])
    return _program_that_runs(
        torch.frombuffer(bytearray(data), dtype=torch.uint8), module.meta["interface"].program
    )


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
