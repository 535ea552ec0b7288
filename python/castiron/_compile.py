"""The two ways to get a Module: compile a model, or load an engine."""

from __future__ import annotations

from os import PathLike
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from castiron import _native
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
) -> Module:
    """Compiles a model for inference. The result has its own copy of the weights.

    Args:
        model: A module, or a program that has already been exported.
        args, kwargs, dynamic_shapes: As `torch.export.export` takes them.
        strict: Forbids running any op in PyTorch. Nothing does yet, so an unknown op is an error either way.
        target: "cpu", "cuda", "cuda:1", or an architecture such as "sm_90", which need not be present.
            By default, the device of the example inputs and weights.
        portable: Uses cuBLASLt and generated loops even on a GPU that has tuned kernels.
    """
    # Importing PyTorch's serialiser takes about a second, which a program that only loads should not pay.
    from castiron import _export

    if isinstance(model, ExportedProgram):
        if args or kwargs or dynamic_shapes is not None:
            raise Error(
                "an ExportedProgram already has its example inputs and dynamic shapes: pass it alone."
            )
        exported = model
    else:
        exported = _export.export(model, args, kwargs, dynamic_shapes)

    example_device = _export.example_device(exported)
    resolved = resolve_target(example_device if target is None else target, example_device)
    allow_tf32 = resolved.name != "cpu" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    program = _native.compile(_export.graph_json(exported), resolved.name, portable, allow_tf32)
    if isinstance(model, nn.Module):
        program.call_structure = add_signature(program.call_structure, model.forward)

    weights = _export.weights_of(exported)
    if resolved.device is None:
        return Module(program, AbsentRunner(program, weights))
    _wait_for({resolved.device, *(weight.device for weight in weights.values())})
    return Module(program, program.start(weights, resolved.device.index or 0))


def load(path: str | PathLike[str], *, device: int | None = None) -> Module:
    """Loads an engine. It holds machine code: load only those that you would run as a program.

    Args:
        device: Which GPU a GPU engine goes on. By default, the current one.
    """
    file = _native.EngineFile(path)
    program = file.program()
    report = Report(program)
    if report.device == "cpu":
        return Module(program, file.start(0))

    if not torch.cuda.is_available():
        raise Error(f"'{path}' was compiled for {report.architecture}, but there is no GPU here.")
    chosen = gpu(device)
    _wait_for({chosen})
    return Module(program, file.start(chosen.index))


def _wait_for(devices: set[torch.device]) -> None:
    """Weights are copied outside PyTorch's streams, so their source and destination must be at rest."""
    for device in devices:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
