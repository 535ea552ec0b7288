"""torch.compile(backend="castiron"). pyproject.toml registers `backend` as an entry point."""

from __future__ import annotations

import inspect
import warnings
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo import config
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.symbolic_convert import InstructionTranslator

from castiron._compile import compile
from castiron._dynamo_inputs import EngineInputs
from castiron._dynamo_outputs import EngineOutputs, needs_gradients
from castiron._host import FallbackWarning
from castiron._module import Module
from castiron._native import Error
from castiron._watch import WeightWatch, accepts

# torch.compile itself decides the inputs and the device, and the model has to stay where it is.
_NOT_OPTIONS = {"dynamic_shapes", "target", "share", "mutable_buffers", "offload"}
_OPTIONS = {
    "freeze",
    *(each.name for each in inspect.signature(compile).parameters.values() if each.kind is each.KEYWORD_ONLY),
} - _NOT_OPTIONS

_NEEDS_GRADIENTS = "this call needs gradients, which Castiron does not compute"
_USE_NO_GRAD = "For inference, call the model under torch.no_grad()."

# The calls of torch.compile that have warned about gradients. Each may bring many graphs.
_warned: weakref.WeakSet[Any] = weakref.WeakSet()


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are `castiron.compile`'s, and `freeze`. Every `mode` gives the same engine."""
    options = dict(options or {})
    if unknown := options.keys() - _OPTIONS:
        raise Error(
            f"'{min(unknown)}' is not an option of this backend. It has {', '.join(sorted(_OPTIONS))}."
        )
    freeze = options.pop("freeze", False)
    strict = options.get("strict", False)
    if strict and needs_gradients(graph):
        raise Error(f"{_NEEDS_GRADIENTS}, and strict=True forbids running it in PyTorch. {_USE_NO_GRAD}")
    return compile_graph(graph, partial(compile, **options), freeze=freeze, may_fall_back=not strict)


def compile_graph(
    graph: fx.GraphModule, build: Callable[..., Module], *, freeze: bool, may_fall_back: bool
) -> Callable[..., Any]:
    """`build` is `castiron.compile` with the options bound."""
    if needs_gradients(graph):
        _warn_of_gradients()
        return graph.forward
    return CompiledGraph(graph, build, freeze=freeze, may_fall_back=may_fall_back)


class CompiledGraph:
    """One of Dynamo's graphs. Its first call compiles it, since export cannot run inside Dynamo's trace."""

    def __init__(
        self, graph: fx.GraphModule, build: Callable[..., Module], freeze: bool, may_fall_back: bool
    ) -> None:
        self._graph = graph
        self._build = build
        self._may_fall_back = may_fall_back
        self._inputs = EngineInputs(graph, freeze)
        self._outputs = EngineOutputs(graph)
        # Nearly always one. Export may assume more about the sizes than Dynamo guards.
        self._engines: list[tuple[Module, WeightWatch]] = []
        self._cannot_compile = False
        self._has_warned = False
        switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self._final_grad_mode = switches[-1].args[0] if switches else None

    def __call__(self, *inputs: Any) -> Any:
        if self._cannot_compile:
            return self._graph.forward(*inputs)
        try:
            with torch.no_grad():
                outputs = self._outputs.assemble(inputs, self._run(inputs))
        except Error as error:
            if not (self._may_fall_back and (self._cannot_compile or self._writes_an_alias(inputs))):
                raise
            self._warn_once(error)
            return self._graph.forward(*inputs)
        if self._final_grad_mode is not None:
            torch.set_grad_enabled(bool(self._final_grad_mode))
        return outputs

    def _run(self, inputs: Sequence[Any]) -> Any:
        arguments = self._inputs.arguments(inputs)
        for engine, watch in self._engines:
            if changed := watch.changed(self._inputs.weights(inputs)):
                engine.refit(changed)
                watch.note(changed)
            try:
                return engine(*arguments)
            except Error:
                if accepts(engine, tuple(arguments), {}):
                    raise

        try:
            with compile_lock:  # Export changes PyTorch's global state, as Dynamo does.
                engine = self._compile(inputs)
        except Error:
            self._cannot_compile = self._may_fall_back
            raise
        self._engines.append((engine, WeightWatch(self._inputs.weights(inputs))))
        return engine(*self._inputs.arguments(inputs))

    def _writes_an_alias(self, inputs: Sequence[Any]) -> bool:
        """An engine refuses such a call before it runs anything. Dynamo does not guard on aliasing."""
        arguments = self._inputs.arguments(inputs)
        storages = [each.untyped_storage().data_ptr() for each in arguments if isinstance(each, Tensor)]
        return len(set(storages)) < len(storages) and any(
            spec["written"] for engine, _ in self._engines for spec in engine.report().data["inputs"]
        )

    def _warn_once(self, error: Error) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"a graph will run in PyTorch: {error}", FallbackWarning, stacklevel=1)

    def _compile(self, inputs: Sequence[Any]) -> Module:
        if len(self._engines) >= config.recompile_limit:
            raise Error(f"{len(self._engines)} engines have not covered its sizes.")
        self._inputs.check_supported()
        self._outputs.check_supported()
        module = self._inputs.module(inputs, self._outputs.add_to)
        examples = tuple(
            each.detach() if isinstance(each, Tensor) else each for each in self._inputs.arguments(inputs)
        )
        engine = self._build(
            module,
            examples,
            dynamic_shapes=self._inputs.dynamic_shapes(inputs),
            target=self._outputs.device(),
        )
        if engine.buffer_names():  # Writes must reach the model's own tensors.
            self._inputs.thaw(engine.buffer_names())
            return self._compile(inputs)
        return engine


def _warn_of_gradients() -> None:
    compile_call = InstructionTranslator.current_tx().output.compiler_fn
    if compile_call not in _warned:
        _warned.add(compile_call)
        warnings.warn(
            f"{_NEEDS_GRADIENTS}, so it runs in PyTorch. {_USE_NO_GRAD}", FallbackWarning, stacklevel=1
        )
