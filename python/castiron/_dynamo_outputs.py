"""Gives the results of an engine the aliasing and the strides that one of Dynamo's graphs has.

An engine returns new, dense tensors. The code after a graph break may write through a view, or count on a
layout.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.multiprocessing.reductions import StorageWeakRef

from castiron._dynamo_inputs import Copies, example_of, is_symbolic
from castiron._native import Error

# Makes one output from the graph's inputs and the engine's results.
Maker = Callable[[Sequence[Any], Sequence[Any]], Any]


def needs_gradients(graph: fx.GraphModule) -> bool:
    """Whether autograd has recorded anything that outlives the graph: an output, or a write to an input."""
    outputs = [example_of(node) for node in graph.graph.output_node().all_input_nodes]
    inputs = [example_of(node) for node in graph.graph.find_nodes(op="placeholder")]
    given = {id(each) for each in inputs}
    made = [each for each in outputs if isinstance(each, Tensor) and id(each) not in given]
    # Under no_grad, a view of a parameter says that it requires a gradient, but has no history.
    return any(
        each.grad_fn is not None or (each.requires_grad and each._base is None) for each in made
    ) or any(isinstance(each, Tensor) and each.grad_fn is not None and each._version > 0 for each in inputs)


class EngineOutputs:
    def __init__(self, graph: fx.GraphModule) -> None:
        self._graph = graph.graph
        self._positions = {node: i for i, node in enumerate(graph.graph.find_nodes(op="placeholder"))}
        self._symbols = {
            example_of(node).node.expr: position
            for node, position in self._positions.items()
            if is_symbolic(example_of(node))
        }
        # What the engine returns, each with the order of its axes in memory, unless that is row-major.
        self._returned: dict[fx.Node, list[int] | None] = {}
        self._problem: str | None = None

        outputs: Any = graph.graph.output_node().args[0]
        owners = Counter(_owner(each) for each in outputs if isinstance(each, fx.Node))
        self._makers = [self._maker(each, owners) for each in outputs]

    def check_supported(self) -> None:
        if self._problem is not None:
            raise Error(self._problem)

    def device(self) -> torch.device:
        examples = [example_of(node) for node in self._graph.nodes]
        devices = [each.device for each in examples if isinstance(each, Tensor)]
        return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))

    def add_to(self, graph: fx.Graph, copies: Copies) -> None:
        """Ends a copy of the graph with what the engine is to return."""
        graph.output(
            tuple(
                copies[node] if order is None else graph.call_method("permute", (copies[node], order))
                for node, order in self._returned.items()
            )
        )

    def assemble(self, inputs: Sequence[Any], results: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([make(inputs, results) for make in self._makers])

    def _maker(self, output: Any, owners: Counter[fx.Node]) -> Maker:
        if not isinstance(output, fx.Node):
            return lambda inputs, results: output
        example = example_of(output)
        if isinstance(example, torch.SymInt) and (evaluate := self._evaluator([example])):
            return lambda inputs, results: evaluate(inputs)[0]  # Reading it from a GPU would wait.

        owner = _owner(output)
        if owner not in self._positions and owners[owner] == 1:
            return self._value(output)
        if example is example_of(owner):
            return self._value(owner)
        return self._view(output, owner)

    def _value(self, node: fx.Node) -> Maker:
        if node in self._positions:
            position = self._positions[node]
            return lambda inputs, results: inputs[position]
        order = self._returned.setdefault(node, _memory_order(example_of(node)))
        index = list(self._returned).index(node)
        if order is None:
            return lambda inputs, results: results[index]
        inverse = [order.index(axis) for axis in range(len(order))]
        return lambda inputs, results: results[index].permute(inverse)

    def _view(self, node: fx.Node, owner: fx.Node) -> Maker:
        view, base = example_of(node), example_of(owner)
        evaluate = self._evaluator(
            [*view.shape, *view.stride(), view.storage_offset() - base.storage_offset()]
        )
        if (
            evaluate is None
            or (view.dtype, view.is_conj(), view.is_neg()) != (base.dtype, base.is_conj(), base.is_neg())
            or not (
                owner in self._positions or torch._prims_common.is_non_overlapping_and_dense_or_false(base)
            )
        ):
            self._problem = f"its output '{node.name}' is a view of '{owner.name}' that cannot be made again."
            return self._value(node)
        make_base, rank = self._value(owner), view.ndim

        def make(inputs: Sequence[Any], results: Sequence[Any]) -> Any:
            tensor, numbers = make_base(inputs, results), evaluate(inputs)
            return tensor.as_strided(numbers[:rank], numbers[rank:-1], tensor.storage_offset() + numbers[-1])

        return make

    def _evaluator(self, sizes: list[Any]) -> Callable[[Sequence[Any]], list[int]] | None:
        """Computes `sizes` from the graph's inputs. None if one depends on anything else, such as data."""
        expressions = [
            each.node.expr if isinstance(each, torch.SymInt) else sympy.Integer(each) for each in sizes
        ]
        symbols = list({symbol for each in expressions for symbol in each.free_symbols})
        if not all(symbol in self._symbols for symbol in symbols):
            return None
        positions = [self._symbols[symbol] for symbol in symbols]

        @lru_cache(maxsize=1024)
        def evaluate(*values: int) -> list[int]:
            known = {symbol: sympy.Integer(value) for symbol, value in zip(symbols, values, strict=True)}
            return [int(each.xreplace(known)) for each in expressions]

        return lambda inputs: evaluate(*(inputs[position] for position in positions))


def _owner(node: fx.Node) -> fx.Node:
    """The input or the computed tensor whose memory the node's result is in."""
    storage = _storage_of(example_of(node))
    pending = [] if storage is None else node.all_input_nodes
    while pending:
        source = pending.pop()
        if isinstance(example_of(source), tuple | list):  # Such as `split`'s: look at what it was given.
            pending += source.all_input_nodes
        elif (other := _storage_of(example_of(source))) is not None and other == storage:
            node, pending = source, source.all_input_nodes
    return node


def _storage_of(example: Any) -> StorageWeakRef | None:
    if not isinstance(example, Tensor) or example.layout != torch.strided:
        return None
    return StorageWeakRef(torch.func.debug_unwrap(example).untyped_storage())  # as inside `vmap`


def _memory_order(example: Any) -> list[int] | None:
    if _storage_of(example) is None or has_free_unbacked_symbols(example):
        return None
    sizes, strides = (
        [each.node.hint if isinstance(each, torch.SymInt) else each for each in numbers]
        for numbers in (example.shape, example.stride())
    )
    relevant = [stride for size, stride in zip(sizes, strides, strict=True) if size > 1 and stride > 0]
    if relevant == sorted(relevant, reverse=True):
        return None
    return sorted(range(example.ndim), key=lambda axis: -strides[axis])
