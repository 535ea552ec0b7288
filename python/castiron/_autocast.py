"""The `autocast` option: which nodes stay in float32. src/import/mixed_precision.cpp makes the casts."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from castiron import _host, _native
from castiron._native import Error


@dataclass(frozen=True)
class Autocast:
    """Runs a float32 model's matmuls, convolutions and attentions on half-precision operands.

    Args:
        dtype: `torch.float16` or `torch.bfloat16`.
        excluded_nodes: Regular expressions. A node stays in float32 if one matches the start of its name, or
            of the path of a module that it is in.
        excluded_ops: Operators that stay in float32, written as for `torch_executed_ops`.
        calibration: Sample calls: each a tensor, a sequence of arguments, or a mapping of keywords.
        max_output: A node stays in float32 if, on a sample, it gives a larger magnitude than this or is given
            one that `dtype` cannot hold.
        max_depth: A node stays in float32 if its sums may have more terms than this.
    """

    dtype: torch.dtype
    excluded_nodes: Collection[str] = ()
    excluded_ops: Collection[_host.Operator] = ()
    calibration: Iterable[Any] | None = None
    max_output: float = 512
    max_depth: int | None = None

    def __post_init__(self) -> None:
        if self.dtype not in (torch.float16, torch.bfloat16):
            raise Error(f"autocast is to torch.float16 or torch.bfloat16, but {self.dtype!r} was asked for.")
        if isinstance(self.excluded_nodes, str):
            raise Error(
                f"excluded_nodes must be a collection of patterns, such as [{self.excluded_nodes!r}]."
            )


def resolve_autocast(
    autocast: Autocast, program: ExportedProgram, module: fx.GraphModule
) -> tuple[Autocast, _native.Autocast]:
    """The same choice as a list of nodes, for a later compile and for this one.

    `module` is the program's graph as it will be compiled.
    """
    excluded = _excluded_by_rule(autocast, module)
    if autocast.calibration is not None:
        excluded |= _out_of_range(autocast, autocast.calibration, program, module)
    return (
        Autocast(autocast.dtype, [f"{re.escape(name)}$" for name in excluded], max_depth=autocast.max_depth),
        _native.Autocast(str(autocast.dtype).removeprefix("torch."), sorted(excluded), autocast.max_depth),
    )


def _excluded_by_rule(autocast: Autocast, module: fx.GraphModule) -> set[str]:
    try:
        patterns = [re.compile(pattern) for pattern in autocast.excluded_nodes]
    except re.error as error:
        raise Error(
            f"excluded_nodes has {error.pattern!r}, which is no regular expression: {error}"
        ) from error
    unused = set(patterns)
    operators = _host.overloads_in(autocast.excluded_ops, "excluded_ops")

    def visit(graph: fx.GraphModule, in_region: bool) -> Iterator[str]:
        for node in graph.graph.nodes:
            names = [node.name, *(path for path, _ in node.meta.get("nn_module_stack", {}).values())]
            matching = {pattern for pattern in patterns if any(map(pattern.match, names))}
            unused.difference_update(matching)
            if node.op == "get_attr" and isinstance(subgraph := getattr(graph, node.target), fx.GraphModule):
                # In a torch.autocast block, the model's author has chosen the precision already.
                is_region = any(
                    user.target is torch.ops.higher_order.wrap_with_autocast for user in node.users
                )
                yield from visit(subgraph, in_region or is_region)
            elif node.op == "call_function" and (in_region or matching or node.target in operators):
                yield node.name

    excluded = set(visit(module, in_region=False))
    for pattern in unused:
        message = f"excluded_nodes has {pattern.pattern!r}, which matches no node and no module."
        warnings.warn(message, stacklevel=4)
    return excluded


def _out_of_range(
    autocast: Autocast, samples: Iterable[Any], program: ExportedProgram, module: fx.GraphModule
) -> set[str]:
    from castiron._export import example_device, graph_inputs

    found: set[str] = set()

    def observe(node: fx.Node, inputs: dict[str, Any], result: Any) -> None:
        # An attention's mask stays in float32.
        operands = [value for name, value in inputs.items() if name not in ("attn_mask", "attn_bias")]
        if _peak(result) > autocast.max_output or _peak(operands) > torch.finfo(autocast.dtype).max:
            found.add(node.name)

    device = example_device(program)
    count = 0
    for count, sample in enumerate(samples, start=1):
        try:
            call = pytree.tree_map_only(Tensor, lambda tensor: tensor.to(device, copy=True), _as_call(sample))
            with torch.no_grad():
                _Observer(module, observe).run(*graph_inputs(program, *call))
        except Exception as error:  # PyTorch refuses unfit arguments with any exception
            raise Error(f"the model cannot be run on calibration sample {count}: {error}") from error
    if count == 0:
        raise Error("autocast was asked to calibrate, but its calibration data is empty.")
    return found


def _as_call(sample: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(sample, Mapping):
        return (), dict(sample)
    return tuple(sample) if isinstance(sample, tuple | list) else (sample,), {}


def _peak(values: Any) -> float:
    """The largest finite magnitude. Infinities and NaN survive a cast."""
    tensors = [each for each in pytree.tree_leaves(values) if isinstance(each, Tensor) and each.numel()]
    peaks = [each.nan_to_num(0, 0, 0).abs().max().item() for each in tensors if each.dtype == torch.float32]
    return max(peaks, default=0.0)


class _Observer(fx.Interpreter):
    """Shows `observe` each operator's arguments by name, and its result, in subgraphs too."""

    def __init__(
        self, module: fx.GraphModule, observe: Callable[[fx.Node, dict[str, Any], Any], None]
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._observe = observe

    def fetch_attr(self, target: str) -> Any:
        found = super().fetch_attr(target)
        if isinstance(found, fx.GraphModule):
            return lambda *args: _Observer(found, self._observe).run(*args)
        return found

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        if isinstance(node.target, torch._ops.OpOverload):
            args, kwargs = self.fetch_args_kwargs_from_env(node)
            names = [argument.name for argument in node.target._schema.arguments]
            self._observe(node, {**dict(zip(names, args, strict=False)), **kwargs}, result)
        return result
