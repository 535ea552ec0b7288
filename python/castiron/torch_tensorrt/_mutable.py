"""MutableTorchTensorRTModule: a proxy for a model, which keeps an engine up to date with it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

import castiron
from castiron import _export
from castiron._native import Error
from castiron._watch import WeightWatch, accepts, tensors_of
from castiron.torch_tensorrt._engine_op import engine_bytes, engine_from
from castiron.torch_tensorrt._graph_module import ENGINE, engine_of
from castiron.torch_tensorrt._programs import Call, compile_program
from castiron.torch_tensorrt._saving import written_whole
from castiron.torch_tensorrt._settings import Settings, read_settings
from castiron.torch_tensorrt.runtime import weight_streaming

_PLAIN = (bool, int, float, str, type(None), torch.dtype, torch.device)


@dataclass
class _Compiled:
    """An engine, and the model as it was when the engine last matched it."""

    engine: castiron.Module
    input_types: list[Any]
    structure: list[Any]
    tensors: dict[str, Tensor]
    watch: WeightWatch


@dataclass
class _State:
    model: nn.Module
    settings: Settings
    weight_budget: int | None
    ranges: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    last_call: Call | None = None
    compiled: _Compiled | None = None
    # Whether the proxy has handed out anything through which the model could have been changed.
    touched: bool = False


class MutableTorchTensorRTModule:
    """Compiles at its first call. After a change of weights it refits; after any other it compiles again."""

    _state: _State

    def __init__(
        self, pytorch_model: nn.Module, *, weight_streaming_budget: int | None = None, **settings: Any
    ) -> None:
        chosen = read_settings(settings)
        vars(self)["_state"] = _State(pytorch_model, chosen, weight_streaming_budget)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        state = self._state
        state.last_call = (args, kwargs)
        compiled = state.compiled
        if (
            compiled is None
            or compiled.input_types != _types_in(state.last_call)
            or not accepts(compiled.engine, args, kwargs)
            or (state.touched and compiled.structure != _structure_of(state.model))
        ):
            self.compile()
        elif state.touched or compiled.watch.changed(compiled.tensors):
            self.refit_gm()
        return self._compiled().engine(*args, **kwargs)

    forward = __call__

    def set_expected_dynamic_shape_range(
        self, args_dynamic_shape: tuple[Any, ...], kwargs_dynamic_shape: dict[str, Any]
    ) -> None:
        self._state.ranges = (tuple(args_dynamic_shape), dict(kwargs_dynamic_shape))
        self._state.compiled = None

    def compile(self) -> None:
        """Compiles for the last call's inputs."""
        state = self._state
        if state.last_call is None:
            raise Error("this module has no example inputs yet: call it.")
        args, kwargs = state.last_call
        if state.compiled is not None:
            # The buffers that calls have written are in the engine.
            self._copy_buffers_back(state.compiled)
            state.compiled = None
        if state.settings.offload_module_to_cpu:
            tensors = [each for each in pytree.tree_leaves(state.last_call) if isinstance(each, Tensor)]
            state.model.to(tensors[0].device)
        program = _export.export(state.model, args, kwargs, self._dynamic_shapes(args, kwargs))
        self._adopt(
            engine_of(compile_program(program, state.last_call, state.settings)), _types_in(state.last_call)
        )

    def refit_gm(self) -> None:
        """Gives the engine the model's weights. LoRA libraries write through `.data`, so all are copied."""
        compiled = self._compiled()
        compiled.tensors = tensors_of(self._state.model)
        kept = set(compiled.engine.buffer_names()) - compiled.watch.changed(compiled.tensors).keys()
        compiled.engine.refit(
            {name: each for name, each in compiled.tensors.items() if name not in kept}, strict=False
        )
        compiled.watch.note(compiled.tensors)
        self._state.touched = False

    def set_weight_streaming_ctx(self, requested_budget: int | None = None) -> None:
        context = weight_streaming(self._compiled().engine)
        automatic = context.get_automatic_weight_streaming_budget()
        context.device_budget = self._state.weight_budget = (
            automatic if requested_budget is None else requested_budget
        )

    @staticmethod
    def save(module: MutableTorchTensorRTModule, path: str | PathLike[str]) -> None:
        """Pickles the model and the settings, beside the engine."""
        state, compiled = module._state, module._compiled()
        saved = _State(state.model, state.settings, state.weight_budget, state.ranges)
        engine = engine_bytes(compiled.engine)
        with written_whole(path) as draft:
            torch.save((saved, engine, compiled.input_types, compiled.structure), draft)

    @staticmethod
    def load(path: str | PathLike[str]) -> MutableTorchTensorRTModule:
        """The file holds pickles and machine code: load only what you would run as a program."""
        state, engine, input_types, structure = torch.load(path, weights_only=False)
        module = MutableTorchTensorRTModule(state.model)
        vars(module)["_state"] = state
        module._adopt(engine_from(engine), input_types)
        module._compiled().structure, state.touched = structure, True
        return module

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pipelines test their parts with isinstance."""
        return type(self._state.model)

    def __getattr__(self, name: str) -> Any:
        if name == "_state":  # `copy` and `pickle` probe an object that has none yet
            raise AttributeError(name)
        state = self._state
        if name == ENGINE:
            return self._compiled().engine
        if name == "device" and state.compiled is not None:  # the model may have been offloaded
            return state.compiled.engine.device
        value = state.model if name in ("original_model", "pytorch_model") else getattr(state.model, name)
        if inspect.ismethod(value):
            return partial(self._call_method, value)
        if name != "config" and not isinstance(value, _PLAIN):
            state.touched = True
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._state.model, name, value)
        self._state.touched = True

    def __delattr__(self, name: str) -> None:
        delattr(self._state.model, name)
        self._state.touched = True

    def __getitem__(self, key: Any) -> Any:
        return self.__getattr__("__getitem__")(key)

    def __repr__(self) -> str:
        return f"MutableTorchTensorRTModule({self._state.model!r})"

    def _call_method(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._state.touched = True
        result = method(*args, **kwargs)
        return self if result is self._state.model else result  # as from `eval()` or `to()`

    def _compiled(self) -> _Compiled:
        if self._state.compiled is None:
            raise Error("this module has not been compiled yet: call it first.")
        return self._state.compiled

    def _adopt(self, engine: castiron.Module, input_types: list[Any]) -> None:
        state = self._state
        tensors = tensors_of(state.model)
        state.compiled = _Compiled(
            engine, input_types, _structure_of(state.model), tensors, WeightWatch(tensors)
        )
        state.touched = False
        if state.weight_budget is not None:
            self.set_weight_streaming_ctx(state.weight_budget)

    def _copy_buffers_back(self, compiled: _Compiled) -> None:
        changed = compiled.watch.changed(compiled.tensors)
        for name in compiled.engine.buffer_names():
            if name in compiled.tensors and name not in changed:
                compiled.tensors[name].detach().copy_(compiled.engine.read_buffer(name))

    def _dynamic_shapes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        if self._state.ranges is None:
            return None
        names = list(inspect.signature(self._state.model.forward).parameters)
        given = dict(zip(names, self._state.ranges[0], strict=False)) | self._state.ranges[1]
        values = dict(zip(names, args, strict=False)) | kwargs
        return {
            name: given.get(name) or pytree.tree_map(lambda _: None, value) for name, value in values.items()
        }


def _types_in(call: Call) -> list[Any]:
    args, kwargs = call
    leaves = pytree.tree_leaves((args, sorted(kwargs.items())))
    return [(each.dtype, each.device) for each in leaves if isinstance(each, Tensor)]


def _structure_of(model: nn.Module) -> list[Any]:
    """All that an export of the model depends on, but for the values of its parameters and buffers."""

    def summary(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.dtype, value.shape
        if isinstance(value, dict):
            return {key: summary(each) for key, each in value.items()}
        if isinstance(value, tuple | list):
            return [summary(each) for each in value]
        return repr(value) if isinstance(value, _PLAIN) else type(value).__qualname__

    return [(type(module).__qualname__, summary(vars(module))) for module in model.modules()]
