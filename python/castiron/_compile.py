"""The two ways to get a Module: compile a model, or load an engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from castiron import _host, _native
from castiron._absent_runner import AbsentRunner
from castiron._autocast import Autocast, resolve_autocast
from castiron._call_structure import add_signature
from castiron._module import Module, Path, check_weight_budget
from castiron._native import Error
from castiron._report import Report
from castiron._target import gpu, resolve_target

# The options that decide what each module computes, for `verify` to compile with again.
recipes: WeakKeyDictionary[Module, dict[str, Any]] = WeakKeyDictionary()


def compile(
    model: nn.Module | ExportedProgram,
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
    target: str | torch.device | Sequence[str] | None = None,
    portable: bool = False,
    torch_executed_ops: Iterable[_host.Operator] = (),
    decompose: bool = True,
    share: Module | None = None,
    mutable_buffers: Iterable[str] = (),
    autocast: torch.dtype | Autocast | None = None,
    allow_tf32: bool = True,
    offload: bool = False,
    weight_budget: int | None = None,
    check_indices: bool = False,
    cache: bool | Path | _native.CacheOptions = True,
) -> Module:
    """Compiles a model for inference. The result has its own copy of the weights, unless it shares them.

    Args:
        model: A module, or a program that has already been exported.
        args, kwargs, dynamic_shapes: As `torch.export.export` takes them.
        strict: Forbids running any op in PyTorch. Otherwise, one that cannot be compiled runs there.
        target: "cpu", "cuda", "cuda:1", or an architecture such as "sm_90", which need not be present.
            "compute_80" is PTX, for that GPU and all later ones. A list of GPUs gives one engine for all.
            By default, the device of the example inputs and weights.
        portable: Uses cuBLASLt and generated loops even on a GPU that has tuned kernels.
        torch_executed_ops: Operators to run in PyTorch, such as `torch.ops.aten.sort` or "aten.sort.default".
        decompose: Tries PyTorch's decomposition of an op that Castiron lacks.
        share: Another compiled form of the same model, whose weights and buffers this one is to use.
        mutable_buffers: Buffers that this program only reads, but `set_buffer` or a sharing module may write.
        autocast: A half type for a float32 model's matmuls, convolutions and attentions, or an `Autocast`.
        allow_tf32: False forbids TF32 even where PyTorch's flags allow it.
        offload: Moves the model's weights to the CPU before the engine takes its own copy.
        weight_budget: The most bytes of weights to keep on the device. The rest are streamed at each call.
        check_indices: Makes a GPU call wait, so that a bad index raises and the CUDA context survives.
        cache: Whether to use the disk cache of compiled code, or its folder.
    """
    # Importing PyTorch's serialiser takes about a second, which a program that only loads should not pay.
    from castiron import _decompose, _export

    start_options = _start_options(weight_budget, check_indices)
    if isinstance(model, ExportedProgram):
        if args or kwargs or dynamic_shapes is not None:
            raise Error(
                "an ExportedProgram already has its example inputs and dynamic shapes: pass it alone."
            )
        exported = model
    else:
        exported = _export.export(model, args, kwargs, dynamic_shapes)

    forced = _host.overloads_in(torch_executed_ops, "torch_executed_ops")
    if strict and forced:
        raise Error("strict=True forbids running any op in PyTorch, but torch_executed_ops asks for it.")
    graph = (
        _decompose.decompose_unknown(exported.graph_module, forced) if decompose else exported.graph_module
    )
    operators = _decompose.operators_in(graph)

    options = _native.ImportOptions()
    if autocast is not None:
        autocast = autocast if isinstance(autocast, Autocast) else Autocast(autocast)
        autocast, options.autocast = resolve_autocast(autocast, exported, graph)
    options.host_operators = [str(each._schema) for each in operators & forced]
    options.fallback_operators = [] if strict else [str(each._schema) for each in operators]
    options.weight_identities = _export.weight_identities(exported)
    lent_buffers = () if share is None else _checked_lender(share).buffer_names()
    options.mutable_buffers = [*mutable_buffers, *(_export.weights_of(exported).keys() & lent_buffers)]

    example_device = _export.example_device(exported)
    resolved = resolve_target(example_device if target is None else target, example_device)
    program = _native.compile(
        _export.graph_json(exported, graph),
        resolved.name,
        portable,
        tf32_matmuls=allow_tf32 and torch.backends.cuda.matmul.fp32_precision == "tf32",
        tf32_convolutions=allow_tf32 and torch.backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
        options=options,
        cache=_cache_options(cache),
    )
    if isinstance(model, nn.Module):
        program.call_structure = add_signature(program.call_structure, model.forward)
    _host.warn_of_fallbacks(Report(program).host_calls, forced)

    if offload:
        _export.move_weights_to_cpu(exported)
    device = resolved.device_for(program)
    module = _start(program, _export.weights_of(exported), device, share, start_options)
    recipes[module] = {
        "portable": portable,
        "torch_executed_ops": forced,
        "decompose": decompose,
        "autocast": autocast,
        "allow_tf32": allow_tf32,
    }
    return module


def load(
    path: Path,
    *,
    device: int | None = None,
    share: Module | None = None,
    weights: Mapping[str, Tensor] | Path | Sequence[Path] | None = None,
    weight_budget: int | None = None,
    check_indices: bool = False,
) -> Module:
    """Loads an engine. It holds machine code: load only those that you would run as a program.

    Args:
        device: Which GPU a GPU engine goes on. By default, the current one.
        weights: What `Module.refit` takes, for an engine that was saved without weights.
        share, weight_budget, check_indices: As `compile` takes them.
    """
    options = _start_options(weight_budget, check_indices)
    file = _native.EngineFile(path)
    program = file.program()
    report = Report(program)
    _host.serve(report.host_calls)
    index = 0
    if report.device != "cpu":
        if not torch.cuda.is_available():
            raise Error(f"'{path}' was compiled for {report.architecture}, but there is no GPU here.")
        index = gpu(device).index
        _wait_for({gpu(index)})
    module = Module(program, file.start(index, _runner_of(share), options))

    if weights is not None:
        module.refit(weights, strict=False)
        if missing := module.missing_weights():
            raise Error(
                f"the weights given for '{path}' lack {len(missing)} tensors, such as '{missing[0]}'."
            )
    return module


def _cache_options(cache: bool | Path | _native.CacheOptions) -> _native.CacheOptions:
    if isinstance(cache, _native.CacheOptions):
        return cache
    options = _native.CacheOptions()
    if isinstance(cache, str | PathLike):
        options.folder = cache
    else:
        options.read = options.write = bool(cache)
    return options


def _start_options(weight_budget: int | None, check_indices: bool) -> _native.StartOptions:
    check_weight_budget(weight_budget)
    options = _native.StartOptions()
    options.weight_budget, options.check_indices = weight_budget, check_indices
    return options


def _start(
    program: _native.Program,
    weights: dict[str, Tensor],
    device: torch.device | None,
    share: Module | None,
    options: _native.StartOptions,
) -> Module:
    if device is None:
        return Module(program, AbsentRunner(program, weights))
    _host.serve(Report(program).host_calls)
    _wait_for({device, *(weight.device for weight in weights.values())})
    return Module(program, program.start(weights, device.index or 0, _runner_of(share), options))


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
