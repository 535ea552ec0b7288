"""dynamo.refit_module_weights."""

from __future__ import annotations

import copy
from typing import Any

from torch import fx, nn
from torch.export import ExportedProgram

import castiron
from castiron._export import weights_of
from castiron._native import Error
from castiron.torch_tensorrt._engine_op import ENGINE_FILE, engine_in
from castiron.torch_tensorrt._graph_module import engine_of, wrap
from castiron.torch_tensorrt._input import examples_of
from castiron.torch_tensorrt._programs import call_of


def refit_module_weights(
    compiled_module: nn.Module | ExportedProgram,
    new_weight_module: ExportedProgram,
    arg_inputs: Any = None,
    kwarg_inputs: dict[str, Any] | None = None,
    verify_output: bool = False,
    in_place: bool = False,
    *,
    use_weight_map_cache: bool = True,
) -> fx.GraphModule:
    """`compiled_module` is what `compile` or `load` returned. Any engine can be refitted."""
    if not isinstance(new_weight_module, ExportedProgram):
        raise Error(
            f"new_weight_module must be an ExportedProgram, but is a {type(new_weight_module).__name__}."
        )
    saved = (
        compiled_module.constants.get(ENGINE_FILE)
        if isinstance(compiled_module, ExportedProgram)
        else getattr(compiled_module, ENGINE_FILE, None)
    )
    engine = engine_of(compiled_module) if saved is None else engine_in(saved)
    weights = weights_of(new_weight_module)
    if lacking := [each["name"] for each in engine.report().data["weights"] if each["name"] not in weights]:
        raise Error(f"new_weight_module has no '{lacking[0]}', so it is not the model that was compiled.")

    engine = engine if in_place else copy.deepcopy(engine)
    engine.refit(weights)
    if verify_output:
        call = call_of(None, arg_inputs, kwarg_inputs)
        call = new_weight_module.example_inputs if call == ((), {}) else call
        (args, kwargs), _ = examples_of(call, engine.device)
        castiron.verify(engine, new_weight_module, args, kwargs)
    if in_place and saved is None and isinstance(compiled_module, fx.GraphModule):
        return compiled_module
    return wrap(engine, new_weight_module, strip_weights=False)
