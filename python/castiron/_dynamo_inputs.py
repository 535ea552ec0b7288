"""Turns the inputs of one of Dynamo's graphs into those of a module that can be exported.

Dynamo passes everything as an input: weights, each dynamic size, and floats wrapped in 0-d tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._subclasses import FakeTensor
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import guard_scalar

from castiron._native import Error

Copies = dict[fx.Node, Any]


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def is_symbolic(size: int | torch.SymInt) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


class EngineInputs:
    """Must be made during Dynamo's trace, since it adds guards."""

    def __init__(self, graph: fx.GraphModule, freeze: bool) -> None:
        self._graph = graph
        self._placeholders = graph.graph.find_nodes(op="placeholder")
        self._constants: Copies = {}
        self._frozen: dict[str, int] = {}
        self._passed: list[int] = []
        # An int that is the size of a tensor's axis is read from there, so export knows that they are equal.
        self._axes: dict[fx.Node, tuple[fx.Node, int]] = {}

        tensors = [node for node in self._placeholders if isinstance(example_of(node), Tensor)]
        axes = {
            size.node.expr: (node, axis)
            for node in tensors
            for axis, size in enumerate(example_of(node).shape)
            if is_symbolic(size)
        }
        for position, node in enumerate(self._placeholders):
            example = example_of(node)
            if _is_wrapped_float(node):
                self._constants |= {user: guard_scalar(example_of(user)) for user in node.users}
            elif isinstance(example, torch.SymInt) and not is_symbolic(example):
                self._constants[node] = int(example)
            elif isinstance(example, torch.SymInt) and example.node.expr in axes:
                self._axes[node] = axes[example.node.expr]
            elif freeze and _is_weight(node):
                self._frozen[node.name] = position
            elif node.users or node in tensors:
                self._passed.append(position)

    def check_supported(self) -> None:
        for node in self._placeholders:
            example = example_of(node)
            if isinstance(example, Tensor) and (
                type(example) is not FakeTensor
                or example.layout != torch.strided
                or torch.func.debug_unwrap(example) is not example
            ):
                raise Error(f"its input '{node.name}' is not a plain, strided tensor.")

    def arguments(self, inputs: Sequence[Any]) -> list[Any]:
        return [inputs[position] for position in self._passed]

    def weights(self, inputs: Sequence[Any]) -> dict[str, Tensor]:
        return {name: inputs[position] for name, position in self._frozen.items()}

    def thaw(self, names: Iterable[str]) -> None:
        """Makes these weights arguments."""
        self._passed += [self._frozen.pop(name) for name in names]

    def dynamic_shapes(self, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
        def spec(position: int) -> Any:
            example = example_of(self._placeholders[position])
            if not isinstance(example, Tensor):
                # Export takes a dynamic int to be a size, and so not negative.
                return Dim.AUTO if is_symbolic(example) and inputs[position] >= 0 else None
            return {axis: Dim.AUTO for axis, size in enumerate(example.shape) if is_symbolic(size)} or None

        specs = tuple(map(spec, self._passed))
        return specs if any(each is not None for each in specs) else None

    def module(
        self, inputs: Sequence[Any], add_outputs: Callable[[fx.Graph, Copies], None]
    ) -> fx.GraphModule:
        """The graph as a function of `arguments`, with `weights` as its buffers."""
        graph = fx.Graph()
        copies = dict(self._constants)
        for position in self._passed:
            copies[self._placeholders[position]] = graph.placeholder(self._placeholders[position].name)
        for name, position in self._frozen.items():
            copies[self._placeholders[position]] = graph.create_node("get_attr", name)
        for node, (tensor, axis) in self._axes.items():
            copies[node] = graph.call_method("size", (copies[tensor], axis))

        attributes: dict[str, Any] = {name: weight.detach() for name, weight in self.weights(inputs).items()}
        for node in self._graph.graph.nodes:
            if node.op in ("get_attr", "call_module"):
                attributes[node.target] = fx.graph_module._get_attr(self._graph, node.target)
            if node.op not in ("placeholder", "output") and node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta = {"stack_trace": node.meta.get("stack_trace")}  # not Dynamo's fakes
        add_outputs(graph, copies)
        return fx.GraphModule(attributes, graph)


def _is_wrapped_float(node: fx.Node) -> bool:
    """Ops such as dropout and layer norm need the value itself, so each value gets its own graph."""
    return bool(node.users) and all(
        user.target == "item"
        and isinstance(value := example_of(user), torch.SymFloat)
        and value.node.has_hint()
        for user in node.users
    )


def _is_weight(node: fx.Node) -> bool:
    example = example_of(node)
    is_buffer = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None
    return (isinstance(example, nn.Parameter) or is_buffer) and not any(map(is_symbolic, example.shape))
