"""dynamo.trace and dynamo.compile."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

import castiron
from castiron import _export
from castiron._native import Error
from castiron.torch_tensorrt._engine_op import engine_bytes
from castiron.torch_tensorrt._extensions import decompositions
from castiron.torch_tensorrt._graph_module import engine_of, fallbacks_of, release_scratch_after_calls, wrap
from castiron.torch_tensorrt._input import examples_of
from castiron.torch_tensorrt._settings import Settings, read_settings
from castiron.torch_tensorrt.logging import log_report
from castiron.torch_tensorrt.runtime import automatic_weight_budget

Call = tuple[tuple[Any, ...], dict[str, Any]]

# PTX for the oldest GPU that Castiron supports, which every later one can load.
_ANY_GPU = "compute_80"
_BINDING_OPTIONS = (
    "lift_mutable_buffers",
    "arg_input_binding_names",
    "kwarg_input_binding_names",
    "output_binding_names",
)


def trace(
    mod: nn.Module, inputs: Any = None, *, arg_inputs: Any = None, kwarg_inputs: Any = None, **settings: Any
) -> ExportedProgram:
    """Exports `mod`, with an axis dynamic where an Input gives it a range."""
    read_settings(settings)
    call = call_of(inputs, arg_inputs, kwarg_inputs)
    if call == ((), {}) and inputs is None and arg_inputs is None:
        raise Error("tracing a module needs example inputs: pass inputs, arg_inputs or kwarg_inputs.")
    # The model is traced where its weights are. The engine may be for another device.
    device = _first_device([*mod.parameters(), *mod.buffers(), *pytree.tree_leaves(call)])
    (args, kwargs), dynamic_shapes = examples_of(call, device or _default_device())
    if not isinstance(mod, torch.jit.ScriptModule):
        return _export.export(mod, args, kwargs, dynamic_shapes)
    if dynamic_shapes is not None:
        raise Error("a TorchScript module can only have fixed shapes. Pass the nn.Module that it came from.")
    return _convert_script_module(mod, args, kwargs)


def compile(
    exported_program: ExportedProgram,
    inputs: Any = None,
    *,
    arg_inputs: Any = None,
    kwarg_inputs: Any = None,
    **settings: Any,
) -> fx.GraphModule:
    """The program's own sizes and ranges are compiled. The inputs can only choose the device."""
    if not isinstance(exported_program, ExportedProgram):
        raise Error(
            f"dynamo.compile takes an ExportedProgram, but was given a {type(exported_program).__name__}."
        )
    return compile_program(
        exported_program, call_of(inputs, arg_inputs, kwarg_inputs), read_settings(settings)
    )


def convert_exported_program_to_serialized_trt_engine(
    exported_program: ExportedProgram, inputs: Any = None, **keywords: Any
) -> bytes:
    """The bytes of an engine file, for `castiron.load`, the C++ runtime or the command line."""
    for name in _BINDING_OPTIONS:
        if keywords.pop(name, None):
            raise Error(f"{name} is not supported: an engine keeps the exported program's names and buffers.")
    compiled = compile(exported_program, inputs, **keywords)
    return engine_bytes(engine_of(compiled), weights=not compiled.meta["strip_weights"])


def compile_program(program: ExportedProgram, call: Call, settings: Settings) -> fx.GraphModule:
    if decompositions:
        program = program.run_decompositions(dict(decompositions))
    device = _device_for(program, call, settings)
    engine = castiron.compile(
        program,
        target=_targets(device) if settings.hardware_compatible else device,
        offload=settings.offload_module_to_cpu and not settings.dryrun,
        weight_budget=automatic_weight_budget(device) if settings.enable_weight_streaming else None,
        **settings.options(),
    )
    log_report(engine.report(), always=settings.debug)
    if settings.dryrun:
        _report_dry_run(program, engine, settings.dryrun)
        return program.module()
    if settings.require_full_compilation and (fallbacks := fallbacks_of(engine)):
        lines = "".join(f"\n  {each.name}: {each.reason}" for each in fallbacks)
        raise Error(f"require_full_compilation=True, but these operators would run in PyTorch:{lines}")
    release_scratch_after_calls(engine, settings.dynamically_allocate_resources)
    return wrap(engine, program, settings.strip_engine_weights)


def call_of(inputs: Any, arg_inputs: Any, kwarg_inputs: dict[str, Any] | None) -> Call:
    if inputs is not None and arg_inputs is not None:
        raise Error("inputs and arg_inputs are two names for one thing: give only one of them.")
    given = arg_inputs if inputs is None else inputs
    args = () if given is None else tuple(given) if isinstance(given, tuple | list) else (given,)
    return args, dict(kwarg_inputs or {})


def _default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _convert_script_module(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> ExportedProgram:
    from torch._export.converter import TS2EPConverter

    try:
        with torch.no_grad():
            return TS2EPConverter(module, args, kwargs).convert()  # type: ignore[arg-type]
    except Exception as error:  # the converter refuses what it lacks with any exception
        raise Error(
            f"PyTorch cannot convert this TorchScript module: {error}. Pass the nn.Module."
        ) from error


def _first_device(values: Iterable[Any]) -> torch.device | None:
    return next((each.device for each in values if isinstance(each, Tensor)), None)


def _device_for(program: ExportedProgram, call: Call, settings: Settings) -> torch.device:
    if settings.device is not None:
        try:
            return torch.device(str(settings.device))
        except RuntimeError as error:
            raise Error(f"device={settings.device!r} must be a Device or a name such as 'cuda:0'.") from error
    leaves = pytree.tree_leaves(call)
    exported_on = _export.example_device(program)
    if exported_on.type != "cpu" or not leaves:
        return exported_on
    return _first_device(leaves) or _default_device()


def _targets(device: torch.device) -> list[str] | torch.device:
    return device if device.type == "cpu" else [str(device), _ANY_GPU]


def _report_dry_run(program: ExportedProgram, engine: castiron.Module, destination: bool | str) -> None:
    total = sum(isinstance(node.target, torch._ops.OpOverload) for node in program.graph.nodes)
    fallbacks = fallbacks_of(engine)
    coverage = f"The graph has {total} operators, of which {len(fallbacks)} would run in PyTorch."
    text = f"{coverage}\n{engine.report()}\n"
    print(text, end="")
    if not isinstance(destination, bool):
        Path(destination).write_text(text)
