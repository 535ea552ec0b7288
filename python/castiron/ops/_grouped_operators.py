"""The operators behind `grouped_linear` and `grouped_mlp`, and their gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from castiron.ops._activations import inner_parts
from castiron.ops._checks import FLOATS, require, require_choice, require_tensor
from castiron.ops._dispatch import Axis, Dynamic, define_operator
from castiron.ops._quantize import FORMATS, TYPICAL_LENGTH, quantize
from castiron.ops._wgrad import Operand, bias_grad_op, grouped_wgrad, require_groups

Gradients = tuple[Tensor | None, ...]


class MlpTensors(NamedTuple):
    x: Tensor
    split_sizes: Tensor
    probs: Tensor | None
    w1: Tensor
    w2: Tensor
    b1: Tensor | None
    b2: Tensor | None


class MlpOptions(NamedTuple):
    activation: str
    constants: list[float]
    interleave: int | None
    scale_bias: bool
    recipe: str | None


class WeightGradient(NamedTuple):
    """All that a layer's weight gradient needs, so that it can be computed later or into a buffer."""

    dy: Tensor
    x: Tensor
    ends: Tensor
    recipe: str | None

    def operands(self) -> tuple[Operand, Operand, Tensor]:
        if self.recipe is None:
            return self.dy.mT, self.x, self.ends
        dy, x = (quantize(each, self.recipe, dim=0, offsets=self.ends) for each in (self.dy, self.x))
        return dy.mT, x, self.ends

    def compute(self) -> Tensor:
        return grouped_wgrad(*self.operands())


def mlp_gradients(
    dy: Tensor,
    tensors: MlpTensors,
    inner: Tensor,
    options: MlpOptions,
    needed: tuple[bool, ...],
    weight_gradient: Callable[[str, WeightGradient], Tensor | None],
) -> Gradients:
    """Those of `tensors`. `weight_gradient` is given "w1" or "w2", and returns what autograd is to see."""
    _refuse_second_derivative()
    x, split_sizes, probs, w1, w2, _, b2 = tensors
    needs = dict(zip(MlpTensors._fields, needed, strict=False))
    activation, constants, interleave, scale_bias, recipe = options
    d_inner, hidden, d_probs, d_b1 = activation_backward_op(
        dy,
        split_sizes,
        probs,
        w2,
        inner,
        b2 if scale_bias else None,
        activation,
        constants,
        interleave,
        recipe,
        needs["b1"],
    )
    ends = _ends_of(split_sizes, x)
    return (
        linear_op(d_inner, split_sizes, w1.mT, None, recipe) if needs["x"] else None,
        None,
        d_probs if needs["probs"] else None,
        weight_gradient("w1", WeightGradient(d_inner, x, ends, recipe)) if needs["w1"] else None,
        weight_gradient("w2", WeightGradient(dy, hidden, ends, recipe)) if needs["w2"] else None,
        d_b1 if needs["b1"] else None,
        bias_grad_op(dy, ends, probs if scale_bias else None) if needs["b2"] else None,
    )


def _refuse_second_derivative() -> None:
    require(not torch.is_grad_enabled(), lambda: "the grouped operators have no second derivative.")


def _ends_of(split_sizes: Tensor, x: Tensor) -> Tensor:
    return split_sizes.clamp(0, x.shape[0]).cumsum(0)


def _rows_axis(weight: Tensor) -> dict[int, Axis]:
    widest = max(1, *weight.shape[1:])
    return {0: Axis("rows", TYPICAL_LENGTH, most=max((1 << 29) // widest, TYPICAL_LENGTH))}


def _check_tokens(name: str, x: Tensor, split_sizes: Tensor, recipe: str | None) -> None:
    require_tensor(name, x, shape=[None, None], dtypes=FLOATS if recipe is None else FLOATS[:3])
    require_groups("split_sizes", split_sizes)
    require_choice("recipe", recipe, (None, *FORMATS))


def _check_layer(
    names: tuple[str, str], weight: Tensor, bias: Tensor | None, shape: list[int | None], dtype: torch.dtype
) -> None:
    require_tensor(names[0], weight, shape=shape, dtypes=(dtype,))
    require_tensor(names[1], bias, shape=weight.shape[:2], dtypes=(dtype,))


def _save_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, split_sizes, weight, _, ctx.recipe = inputs
    ctx.save_for_backward(x, split_sizes, weight)


def _linear_backward(ctx: Any, dy: Tensor) -> Gradients:
    _refuse_second_derivative()
    x, split_sizes, weight = ctx.saved_tensors
    needs_x, _, needs_weight, needs_bias, _ = ctx.needs_input_grad
    ends = _ends_of(split_sizes, x)
    return (
        linear_op(dy, split_sizes, weight.mT, None, ctx.recipe) if needs_x else None,
        None,
        WeightGradient(dy, x, ends, ctx.recipe).compute() if needs_weight else None,
        bias_grad_op(dy, ends, None) if needs_bias else None,
        None,
    )


@define_operator(
    "grouped_linear",
    dynamic=lambda x, split_sizes, weight, *_: {"x": _rows_axis(weight)},
    backward=_linear_backward,
    setup_context=_save_linear,
)
def linear_op(
    x: Tensor, split_sizes: Tensor, weight: Tensor, bias: Tensor | None, recipe: str | None
) -> Tensor:
    _check_tokens("x", x, split_sizes, recipe)
    _check_layer(("weight", "bias"), weight, bias, [split_sizes.shape[0], None, x.shape[1]], x.dtype)
    return x.new_empty(x.shape[0], weight.shape[1])


def _save_mlp(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    count = len(MlpTensors._fields)
    ctx.options, ctx.kept_inner = MlpOptions(*inputs[count:-1]), inputs[-1]
    ctx.save_for_backward(*inputs[:count], output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _mlp_backward(ctx: Any, dy: Tensor | None, _: None) -> Gradients:
    if dy is None:
        return (None,) * len(ctx.needs_input_grad)
    *tensors, inner = ctx.saved_tensors
    if not ctx.kept_inner:
        inner = mlp_op(*tensors, *ctx.options, True)[1]
    gradients = mlp_gradients(
        dy, MlpTensors(*tensors), inner, ctx.options, ctx.needs_input_grad, lambda _, job: job.compute()
    )
    return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))


def _mlp_axes(x: Tensor, split_sizes: Tensor, probs: Tensor | None, w1: Tensor, *others: Any) -> Dynamic:
    return dict.fromkeys(("x", "probs"), _rows_axis(w1))


@define_operator("grouped_mlp", dynamic=_mlp_axes, backward=_mlp_backward, setup_context=_save_mlp)
def mlp_op(
    x: Tensor,
    split_sizes: Tensor,
    probs: Tensor | None,
    w1: Tensor,
    w2: Tensor,
    b1: Tensor | None,
    b2: Tensor | None,
    activation: str,
    constants: list[float],
    interleave: int | None,
    scale_bias: bool,
    recipe: str | None,
    keep_inner: bool,
) -> tuple[Tensor, Tensor]:
    """Gives the result and, if asked to keep it, the activation's input."""
    _check_tokens("x", x, split_sizes, recipe)
    require_tensor("probs", probs, shape=x.shape[:1], dtypes=FLOATS)
    experts, parts = split_sizes.shape[0], inner_parts(activation)
    _check_layer(("w1", "b1"), w1, b1, [experts, None, x.shape[1]], x.dtype)
    require(
        w1.shape[1] % parts == 0, lambda: f"'w1' must have an even number of outputs, but has {w1.shape[1]}."
    )
    width = w1.shape[1] // parts
    _check_layer(("w2", "b2"), w2, b2, [experts, None, width], x.dtype)
    require(
        interleave is None or (parts == 2 and interleave > 0 and width % interleave == 0),
        lambda: (
            f"'glu_interleave_size' must divide the {width} gates of a gated activation, but is {interleave}."
        ),
    )
    require(b2 is not None or not scale_bias, lambda: "'scale_bias' needs a 'b2' to scale.")
    return x.new_empty(x.shape[0], w2.shape[1]), x.new_empty(x.shape[0] if keep_inner else 0, w1.shape[1])


def _backward_axes(
    dy: Tensor, split_sizes: Tensor, probs: Tensor | None, w2: Tensor, *others: Any
) -> Dynamic:
    return dict.fromkeys(("dy", "probs", "inner"), _rows_axis(w2))


@define_operator("grouped_activation_backward", dynamic=_backward_axes)
def activation_backward_op(
    dy: Tensor,
    split_sizes: Tensor,
    probs: Tensor | None,
    w2: Tensor,
    inner: Tensor,
    scaled_bias: Tensor | None,
    activation: str,
    constants: list[float],
    interleave: int | None,
    recipe: str | None,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives the gradient of `inner`, the second layer's input, and the gradients of `probs` and of `b1`."""
    _check_tokens("dy", dy, split_sizes, recipe)
    _check_layer(("w2", "scaled_bias"), w2, scaled_bias, [split_sizes.shape[0], dy.shape[1], None], dy.dtype)
    rows, width = dy.shape[0], w2.shape[2]
    require_tensor("inner", inner, shape=[rows, width * inner_parts(activation)], dtypes=(dy.dtype,))
    require_tensor("probs", probs, shape=[rows], dtypes=FLOATS)
    d_probs = dy.new_empty(0) if probs is None else probs.new_empty(rows)
    d_bias = dy.new_empty((split_sizes.shape[0], inner.shape[1]) if has_bias else 0)
    return inner.new_empty(inner.shape), dy.new_empty(rows, width), d_probs, d_bias
