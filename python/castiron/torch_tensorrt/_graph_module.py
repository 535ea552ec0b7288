"""A compiled module in the form that scripts expect: an fx.GraphModule with `_run_on_acc_0` in it."""

from __future__ import annotations

import copy
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.utils.hooks import RemovableHandle

from castiron._host import overloads_in
from castiron._module import Module
from castiron._native import Error
from castiron._report import HostCall
from castiron.torch_tensorrt._engine_op import engine_tensor
from castiron.torch_tensorrt._extensions import plugins

ENGINE = "_run_on_acc_0"

_releasing: WeakKeyDictionary[Module, RemovableHandle] = WeakKeyDictionary()


class RunsInPyTorch(nn.Module):
    """Shows a host call among the children, where scripts look for fallbacks. The engine makes the call."""

    def __init__(self, call: HostCall) -> None:
        super().__init__()
        self.call = call

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        (operator,) = overloads_in([self.call.name], "a host call")
        return operator(*args, **kwargs)

    def extra_repr(self) -> str:
        return f"{self.call.name}: {self.call.reason}"


def fallbacks_of(engine: Module) -> list[HostCall]:
    names = {str(plugin) for plugin in plugins}
    return [call for call in engine.report().host_calls if call.name not in names]


def wrap(engine: Module, program: ExportedProgram, strip_weights: bool) -> fx.GraphModule:
    """`program` has the engine's inputs and outputs. `strip_weights` is for `save` to heed."""
    graph = fx.Graph()
    args, kwargs = graph.placeholder("*args"), graph.placeholder("**kwargs")
    graph.output(graph.call_function(_call, (graph.create_node("get_attr", ENGINE), args, kwargs)))
    module = fx.GraphModule({ENGINE: engine}, graph)
    for number, call in enumerate(fallbacks_of(engine), start=1):
        module.add_module(f"_run_on_gpu_{number}", RunsInPyTorch(call))
    module.meta |= {"interface": _Interface(program), "strip_weights": strip_weights}
    return module.eval()


def engine_of(module: object) -> Module:
    engine = module if isinstance(module, Module) else getattr(module, ENGINE, None)
    if not isinstance(engine, Module):
        raise Error(f"this takes a module that has been compiled, but was given a {type(module).__name__}.")
    return engine


def release_scratch_after_calls(engine: Module, enabled: bool) -> bool:
    """Returns whether that was so before."""
    hook = _releasing.pop(engine, None)
    if hook is not None:
        hook.remove()
    if enabled:
        _releasing[engine] = engine.register_forward_hook(lambda called, *_: called.release_scratch())
    return hook is not None


def _call(engine: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not torch._C._is_tracing():
        return engine(*args, **kwargs)
    # Older scripts save with torch.jit.trace, which records only ops.
    inputs = list(engine._structure.inputs_of(args, kwargs))
    return engine._structure.result_of(torch.ops.castiron_engine.run(engine_tensor(engine), inputs))


class _Interface:
    """A program without its weights, which would otherwise stay alive. Copies of a module share it."""

    def __init__(self, program: ExportedProgram) -> None:
        self.program = copy.copy(program)
        self.program._state_dict, self.program._constants = {}, {}

    def __deepcopy__(self, memo: dict[int, Any]) -> _Interface:
        return self
