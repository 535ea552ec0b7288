"""The package's own `compile`, which chooses a path, and its relatives."""

from __future__ import annotations

from typing import Any, NoReturn, cast

import torch
from torch import nn
from torch.export import ExportedProgram

from castiron._native import Error
from castiron.torch_tensorrt import _backend, _programs

# Castiron has one importer, so the older front ends lead to it too.
_AHEAD_OF_TIME = ("default", "dynamo", "ts", "torchscript", "fx")


def compile(
    module: nn.Module | ExportedProgram,
    ir: str = "default",
    inputs: Any = None,
    arg_inputs: Any = None,
    kwarg_inputs: dict[str, Any] | None = None,
    enabled_precisions: Any = None,
    **settings: Any,
) -> nn.Module:
    settings["enabled_precisions"] = enabled_precisions
    given = {"inputs": inputs, "arg_inputs": arg_inputs, "kwarg_inputs": kwarg_inputs}
    if ir == "torch_compile":
        _programs.call_of(inputs, arg_inputs, kwarg_inputs)
        model = module.module() if isinstance(module, ExportedProgram) else module
        dynamic = settings.get("dynamic")
        _backend.read_backend_settings(settings)
        return cast(
            nn.Module, torch.compile(model, backend=_backend.backend, options=settings, dynamic=dynamic)
        )
    return _programs.compile(_program_of(module, ir, given | settings), **given, **settings)


def convert_method_to_trt_engine(
    module: nn.Module | ExportedProgram,
    method_name: str = "forward",
    inputs: Any = None,
    arg_inputs: Any = None,
    kwarg_inputs: dict[str, Any] | None = None,
    ir: str = "default",
    enabled_precisions: Any = None,
    **settings: Any,
) -> bytes:
    if method_name != "forward":
        raise Error(
            f"method_name='{method_name}' is not supported. Wrap it in a module whose forward calls it."
        )
    given = {"inputs": inputs, "arg_inputs": arg_inputs, "kwarg_inputs": kwarg_inputs}
    return _programs.convert_exported_program_to_serialized_trt_engine(
        _program_of(module, ir, given), **given, enabled_precisions=enabled_precisions, **settings
    )


def cross_compile_for_windows(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error("cross_compile_for_windows is not supported: Castiron runs on Linux only.")


def load_cross_compiled_exported_program(file_path: str = "") -> NoReturn:
    raise Error("load_cross_compiled_exported_program is not supported: Castiron runs on Linux only.")


def _program_of(module: nn.Module | ExportedProgram, ir: str, keywords: dict[str, Any]) -> ExportedProgram:
    if ir not in _AHEAD_OF_TIME:
        raise Error(f"ir='{ir}' cannot be used here. Use one of {', '.join(_AHEAD_OF_TIME)}.")
    return module if isinstance(module, ExportedProgram) else _programs.trace(module, **keywords)
