"""Compares a compiled module with its model, and finds where they part."""

from __future__ import annotations

import copy
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import OutputKind, OutputSpec, TensorArgument
from torch.utils import _pytree as pytree

from castiron._accuracy import EPSILONS, FindNarrowestFloat, MismatchError, Widen, compare, copy_with_strides
from castiron._compile import compile, recipes
from castiron._module import Module
from castiron._native import Error
from castiron._watch import tensors_of

aten = torch.ops.aten
Recipe = dict[str, Any]
Call = tuple[tuple[Any, ...], dict[str, Any]]

_UNINITIALISED = (aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty)


def verify(
    fast: Module,
    model: nn.Module | ExportedProgram,
    inputs: Tensor | Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
    *,
    rtol: float = 0.0,
) -> None:
    """Raises MismatchError, naming the first node that disagrees, unless `fast` computes what `model` does.

    Both start from `fast`'s present buffers. Neither they nor the inputs are changed.

    Args:
        inputs, kwargs: The arguments of one call.
        rtol: An L2 error, relative to a result's norm, to allow on top of the accuracy contract.
    """
    if not isinstance(fast, Module):
        raise Error(f"verify takes the compiled module first, but was given a {type(fast).__name__}.")
    call = ((inputs,) if isinstance(inputs, Tensor) else tuple(inputs), kwargs or {})
    recipe = recipes.get(fast, {})
    autocast = recipe.get("autocast")
    judge = _Judge(rtol, torch.finfo(autocast.dtype if autocast else torch.float64).eps)
    with torch.no_grad():
        buffers = {name: fast.read_buffer(name) for name in fast.buffer_names()}
        eager = _eager_copy(fast, model, buffers)
        try:
            _compare_calls(fast, eager, call, buffers, judge)
        except MismatchError as mismatch:
            raise _located(mismatch, fast, eager, call, recipe, judge) from None


@dataclass(frozen=True)
class _Judge:
    rtol: float
    least_epsilon: float

    def reference(self, run: Callable[[bool], list[Any]]) -> Callable[[int, str, Any], None]:
        """Calls `run` as it is and widened. The result checks a value against the one at a position."""
        random_state = _random_state()
        with FindNarrowestFloat() as narrowest:
            eager = run(False)
        # A second draw would look like an error of eager's, and so excuse any of ours.
        has_drawn = _random_state() != random_state
        with Widen():
            exact = eager if has_drawn else run(True)
        allowance = self.rtol + EPSILONS * max(narrowest.epsilon, self.least_epsilon)

        def check(position: int, name: str, actual: Any) -> None:
            values = [_comparable(each) for each in (actual, eager[position], exact[position])]
            # Where a size depends on data, rounding may change it.
            if getattr(values[2], "shape", None) != getattr(values[1], "shape", None):
                values[2] = values[1]
            compare(name, values[0], values[1], values[2], allowance)

        return check


def _random_state() -> list[Any]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.tolist() for state in (torch.get_rng_state(), *on_gpus)]


def _comparable(value: Any) -> Any:
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float32)
    if isinstance(value, Tensor) and value.is_complex():
        return torch.view_as_real(value.resolve_conj())
    is_float8 = isinstance(value, Tensor) and value.is_floating_point() and value.element_size() == 1
    return value.float() if is_float8 else value


def _copies(values: Any, widen: bool = False) -> Any:
    return pytree.tree_map_only(Tensor, lambda tensor: copy_with_strides(tensor, widen), values)


def _eager_copy(fast: Module, model: nn.Module | ExportedProgram, buffers: dict[str, Tensor]) -> nn.Module:
    eager = copy.deepcopy(model.module() if isinstance(model, ExportedProgram) else model)
    eager.to(fast.device)  # The model may have been offloaded, or compiled for another device than its own.
    for name, tensor in tensors_of(eager).items():
        if name in buffers:
            tensor.copy_(buffers[name])
    return eager


def _compare_calls(
    fast: Module, eager: nn.Module, call: Call, buffers: dict[str, Tensor], judge: _Judge
) -> None:
    """The result, and what the call leaves in the inputs and the buffers."""
    names = [name for name in buffers if name in tensors_of(eager)]
    models = {False: copy.deepcopy(eager), True: copy.deepcopy(eager).double()}
    structures = []

    def run_eagerly(widen: bool) -> list[Any]:
        model = models[widen]
        args, kwargs = _copies(call, widen)
        result = model(*args, **kwargs)
        structures.append(pytree.tree_structure(result))
        return pytree.tree_leaves((result, args, kwargs, [tensors_of(model)[name] for name in names]))

    check = judge.reference(run_eagerly)
    args, kwargs = _copies(call)
    try:
        result = fast(*args, **kwargs)
        written = {name: fast.read_buffer(name) for name in names}
    finally:
        for name, value in buffers.items():
            fast.set_buffer(name, value)

    if pytree.tree_structure(result) != structures[0]:
        ours, theirs = (
            pytree.treespec_pprint(each) for each in (pytree.tree_structure(result), structures[0])
        )
        raise MismatchError(f"the result is laid out as {ours}, but eager's is {theirs}")
    effects = {"the result": result, "inputs": args, "kwargs": kwargs, "buffers": written}
    named = [
        (label + pytree.keystr(path), value)
        for label, tree in effects.items()
        for path, value in pytree.tree_leaves_with_path(tree)
    ]
    for position, (name, value) in enumerate(named):
        check(position, name, value)


def _located(
    mismatch: MismatchError, fast: Module, eager: nn.Module, call: Call, recipe: Recipe, judge: _Judge
) -> MismatchError:
    from castiron import _export

    args, kwargs = _copies(call)
    program = _export.export(eager, args, kwargs, None)
    found = _first_reader_of_other_weights(fast, program) or _first_wrong_node(program, call, recipe, judge)
    if found is None:
        return MismatchError(
            f"{mismatch}. Compiled again with every node's result kept, the model agrees with PyTorch. So "
            "either this engine came from another model or other options, or a fusion is at fault: please "
            "report that."
        )
    node, reason = found
    source = _source_line(node)
    message = f"{mismatch}. The first node that disagrees is '{node.name}' ({node.target}): {reason}."
    return MismatchError(f"{message}\n  {source}" if source else message, node.name, source)


def _first_reader_of_other_weights(fast: Module, program: ExportedProgram) -> tuple[fx.Node, str] | None:
    from castiron._export import weights_of

    weights = weights_of(program)
    held = {weight["name"] for weight in fast.report().data["weights"]}
    names = {
        spec.arg.name: spec.target for spec in program.graph_signature.input_specs if spec.target in held
    }
    for node in program.graph.nodes:
        for name in (names[each.name] for each in node.all_input_nodes if each.name in names):
            assert name is not None
            if node.op != "output" and not _same_bits(fast.read_buffer(name), weights[name]):
                return node, f"the engine and the model have different values of '{name}'"
    return None


def _same_bits(ours: Tensor, theirs: Tensor) -> bool:
    def as_bytes(tensor: Tensor) -> Tensor:
        return tensor.cpu().flatten().contiguous().view(torch.uint8)

    return ours.shape == theirs.shape and torch.equal(as_bytes(ours), as_bytes(theirs))


def _first_wrong_node(
    program: ExportedProgram, call: Call, recipe: Recipe, judge: _Judge
) -> tuple[fx.Node, str] | None:
    from castiron._export import graph_inputs

    probe, nodes = _returning_every_node(program)
    check = judge.reference(lambda widen: probe.graph_module(*_copies(graph_inputs(probe, *call), widen)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # The first compile has given them.
        compiled = compile(probe, **recipe)
    args, kwargs = _copies(call)
    for position, (node, value) in enumerate(zip(nodes, compiled(*args, **kwargs), strict=True)):
        try:
            check(position, "its result", value)
        except MismatchError as mismatch:
            return node.all_input_nodes[0] if node.target is operator.getitem else node, str(mismatch)
    return None


def _returning_every_node(program: ExportedProgram) -> tuple[ExportedProgram, list[fx.Node]]:
    """A program that returns a copy of each node's tensor as it was before any later write, and the nodes."""
    from castiron._decompose import copy_of
    from castiron._export import with_graph

    graph = copy_of(program.graph)
    nodes = [
        node
        for node in graph.nodes
        if node.op == "call_function"
        and isinstance(node.meta.get("val"), Tensor)
        and (node.users or node.target is not operator.getitem)
    ]
    copies = []
    for node in nodes:
        is_uninitialised = getattr(node.target, "overloadpacket", None) in _UNINITIALISED
        with graph.inserting_before(node.next):
            if is_uninitialised:
                graph.call_function(aten.zero_.default, (node,)).meta["val"] = node.meta["val"]
            copies.append(graph.call_function(aten.clone.default, (node,)))
            copies[-1].meta["val"] = node.meta["val"]
    graph.output_node().args = (tuple(copies),)
    outputs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(each.name), None) for each in copies]
    signature = ExportGraphSignature(program.graph_signature.input_specs, outputs)
    return with_graph(
        program, graph, signature, program.constants, pytree.tree_structure(tuple(copies))
    ), nodes


def _source_line(node: fx.Node) -> str | None:
    """The innermost frame that is not PyTorch's own, with its line of code."""
    frames: list[str] = re.findall(r'File ".*\n.*', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if "-packages/torch/" not in frame.partition("\n")[0]]
    return (own or frames)[-1] if frames else None
