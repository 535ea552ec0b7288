"""Replaces the nodes that the importer lacks by PyTorch's decompositions of them, and leaves the rest alone.

`ExportedProgram.run_decompositions` would trace the whole program again and make it functional, which takes
seconds and turns its writes into copies.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, cast
from unittest.mock import patch

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._higher_order_ops.auto_functionalize import auto_functionalized_dense, auto_functionalized_v2_dense
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from castiron import _native

# A functional program wraps each custom op that writes. These call the op itself, on copies.
_WRAPPERS: dict[object, Callable[..., Any]] = {
    torch.ops.higher_order.auto_functionalized: auto_functionalized_dense,
    torch.ops.higher_order.auto_functionalized_v2: auto_functionalized_v2_dense,
}


def operators_in(module: fx.GraphModule) -> set[OpOverload]:
    return {node.target for node in _calls_in(module) if isinstance(node.target, OpOverload)}


def decompose_unknown(module: fx.GraphModule, keep: Container[OpOverload]) -> fx.GraphModule:
    """A copy of `module` in which each unknown ATen op outside `keep` is spelt out, where possible."""

    def wanted(target: object) -> bool:
        return target in _WRAPPERS or (
            isinstance(target, OpOverload)
            and target.namespace == "aten"
            and target not in keep
            and not _is_known(target)
        )

    if not any(wanted(node.target) for node in _calls_in(module)):
        return module
    result = fx.GraphModule(module, copy_of(module.graph))
    result.meta = module.meta
    for name, child in module.named_children():
        if isinstance(child, fx.GraphModule):
            setattr(result, name, decompose_unknown(child, keep))
    for node in list(result.graph.nodes):
        if wanted(node.target) and (replacement := _trace_decomposition(node)):
            _splice(node, replacement)
    return result


def copy_of(graph: fx.Graph) -> fx.Graph:
    """A plain copy renames nodes such as `input` and `max`, which the program's signature refers to."""
    result = copy.deepcopy(graph)
    for ours, theirs in zip(result.nodes, graph.nodes, strict=True):
        ours.name = theirs.name
    return result


def _calls_in(module: fx.GraphModule) -> Iterator[fx.Node]:
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            yield from (node for node in each.graph.nodes if node.op == "call_function")


@cache
def _is_known(target: OpOverload) -> bool:
    return _native.is_known_operator(str(target))


@cache
def _decompositions() -> Mapping[OpOverload, Callable[..., Any]]:
    return {
        target: function
        for target, function in decomposition_table.items()
        if isinstance(target, OpOverload) and not _is_known(target)
    }


def _trace_decomposition(node: fx.Node) -> fx.Graph | None:
    """The node as known ops of its input nodes, or None if that cannot be had for all the exported sizes."""
    inputs = node.all_input_nodes
    examples = [each.meta["val"] for each in inputs]
    mode = detect_fake_mode([*examples, node.meta.get("val")])
    if mode is None or mode.shape_env is None:
        return None

    def call(*values: Any) -> Any:
        args, kwargs = fx.map_arg(
            (node.args, node.kwargs), dict(zip(inputs, values, strict=True)).__getitem__
        )
        return _WRAPPERS.get(node.target, cast(Any, node.target))(*args, **kwargs)

    try:
        with torch.no_grad(), mode, enable_python_dispatcher(), _refusing_new_guards(mode.shape_env):
            graph: fx.Graph = make_fx(call, _decompositions())(*examples).graph
    except Exception:  # decompositions refuse arguments with any exception; the op is then run whole
        return None
    graph.eliminate_dead_code()
    usable = node.target in _WRAPPERS or all(
        each.op != "get_attr" and (not isinstance(each.target, OpOverload) or _is_known(each.target))
        for each in graph.nodes
    )
    return graph if usable and _same_results(graph, node) else None


def _refusing_new_guards(shape_env: ShapeEnv) -> AbstractContextManager[Any]:
    """A decomposition may branch on a size. The guards are final, and PyTorch would drop a new one."""
    return patch.object(shape_env, "_check_frozen", side_effect=RuntimeError("this needs a new guard"))


def _same_results(graph: fx.Graph, node: fx.Node) -> bool:
    def describe(value: Any) -> Any:
        return (value.dtype, str(value.shape)) if isinstance(value, torch.Tensor) else type(value)

    results = fx.map_arg(graph.output_node().args[0], lambda result: result.meta["val"])
    ours, theirs = (pytree.tree_leaves(each) for each in (results, node.meta.get("val")))
    return list(map(describe, ours)) == list(map(describe, theirs))


def _splice(node: fx.Node, replacement: fx.Graph) -> None:
    graph = node.graph
    copies = dict(zip(replacement.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    given = set(copies.values())
    with graph.inserting_before(node):
        results = graph.graph_copy(replacement, copies)
    for new in set(copies.values()) - given:
        new.meta |= {key: node.meta[key] for key in ("stack_trace", "nn_module_stack") if key in node.meta}
    _replace(node, results)


def _replace(node: fx.Node, results: Any) -> None:
    if isinstance(results, tuple | list):
        for user in list(node.users):
            assert user.target is operator.getitem
            _replace(user, results[cast(int, user.args[1])])
    else:
        node.replace_all_uses_with(results)
    node.graph.erase_node(node)
