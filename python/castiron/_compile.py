"""The two ways to get a Module: compile a model, or load an engine."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from castiron import _host, _native
from castiron._call_structure import add_signature
from castiron._module import AbsentRunner, Module
from castiron._native import Error
from castiron._report import Report
from castiron._target import gpu, resolve_target


def compile(
    model: nn.Module | ExportedProgram,
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
    target: str | torch.device | None = None,
    portable: bool = False,
    torch_executed_ops: Iterable[_host.Operator] = (),
    decompose: bool = True,
    share: Module | None = None,
    mutable_buffers: Iterable[str] = (),
) -> Module:
    """Compiles a model for inference. The result has its own copy of the weights, unless it shares them.

    Args:
        model: A module, or a program that has already been exported.
        args, kwargs, dynamic_shapes: As `torch.export.export` takes them.
        strict: Forbids running any op in PyTorch. Otherwise, one that cannot be compiled runs there.
        target: "cpu", "cuda", "cuda:1", or an architecture such as "sm_90", which need not be present.
            By default, the device of the example inputs and weights.
        portable: Uses cuBLASLt and generated loops even on a GPU that has tuned kernels.
        torch_executed_ops: Operators to run in PyTorch, such as `torch.ops.aten.sort` or "aten.sort.default".
        decompose: Tries PyTorch's decomposition of an op that Castiron lacks.
        share: Another compiled form of the same model, whose weights and buffers this one is to use.
        mutable_buffers: Buffers that this program only reads, but `set_buffer` or a sharing module may write.
    """
    # Importing PyTorch's serialiser takes about a second, which a program that only loads should not pay.
    from castiron import _decompose, _export

    if isinstance(model, ExportedProgram):
        if args or kwargs or dynamic_shapes is not None:
            raise Error(
                "an ExportedProgram already has its example inputs and dynamic shapes: pass it alone."
            )
        exported = model
    else:
        exported = _export.export(model, args, kwargs, dynamic_shapes)

    forced = {overload for each in torch_executed_ops for overload in _host.overloads_of(each)}
    if strict and forced:
        raise Error("strict=True forbids running any op in PyTorch, but torch_executed_ops asks for it.")
    graph = (
        _decompose.decompose_unknown(exported.graph_module, forced) if decompose else exported.graph_module
    )
    operators = _decompose.operators_in(graph)
    weights = _export.weights_of(exported)

    options = _native.ImportOptions()
    options.host_operators = [str(each._schema) for each in operators & forced]
    options.fallback_operators = [] if strict else [str(each._schema) for each in operators]
    options.weight_identities = _export.weight_identities(weights)
    shared_buffers = weights.keys() & _checked_lender(share).buffer_names() if share is not None else ()
    options.mutable_buffers = [*mutable_buffers, *shared_buffers]

    example_device = _export.example_device(exported)
    resolved = resolve_target(example_device if target is None else target, example_device)
    program = _native.compile(
        _export.graph_json(exported, graph),
        resolved.name,
        portable,
        tf32_matmuls=torch.backends.cuda.matmul.fp32_precision == "tf32",
        tf32_convolutions=torch.backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
        options=options,
    )
    if isinstance(model, nn.Module):
        program.call_structure = add_signature(program.call_structure, model.forward)
    host_calls = Report(program).host_calls
    _host.warn_of_fallbacks(host_calls, forced)

    if resolved.device is None:
        return Module(program, AbsentRunner(program, weights))
    _host.serve(host_calls)
    _wait_for({resolved.device, *(weight.device for weight in weights.values())})
    return Module(program, program.start(weights, resolved.device.index or 0, _runner_of(share)))


def load(path: str | PathLike[str], *, device: int | None = None, share: Module | None = None) -> Module:
    """Loads an engine. It holds machine code: load only those that you would run as a program.

    Args:
        device: Which GPU a GPU engine goes on. By default, the current one.
        share: Another compiled form of the same model, whose weights and buffers this one is to use.
    """
    file = _native.EngineFile(path)
    program = file.program()
    report = Report(program)
    _host.serve(report.host_calls)
    if report.device == "cpu":
        return Module(program, file.start(0, _runner_of(share)))

    if not torch.cuda.is_available():
        raise Error(f"'{path}' was compiled for {report.architecture}, but there is no GPU here.")
    chosen = gpu(device)
    _wait_for({chosen})
    return Module(program, file.start(chosen.index, _runner_of(share)))


def _checked_lender(share: object) -> Module:
    if not isinstance(share, Module):
        raise Error(f"share must be a compiled module, but is a {type(share).__name__}.")
    return share


def _runner_of(share: Module | None) -> _native.Runner | None:
    runner = None if share is None else _checked_lender(share)._runner
    if isinstance(runner, AbsentRunner):
        runner.refuse()
    return runner


def _wait_for(devices: set[torch.device]) -> None:
    """Weights are copied outside PyTorch's streams, so their source and destination must be at rest."""
    for device in devices:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
