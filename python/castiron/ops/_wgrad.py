"""The gradients of the experts' weights and biases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor

from castiron.ops._checks import FLOATS, INDICES, require, require_choice, require_tensor
from castiron.ops._dispatch import Axis, Dynamic, define_operator
from castiron.ops._quantize import TYPICAL_LENGTH, QuantizedTensor, axis_of_scales, check_quantized

Operand = Tensor | QuantizedTensor

_TOKENS = Axis("tokens", TYPICAL_LENGTH, most=1 << 30)
_INPUT_ORDERS = ("tensor2d", "tensor_ragged")


@overload
def grouped_wgrad(
    a: Operand, b: Operand, offsets: Tensor, *, out: Tensor | None = None, **options: Any
) -> Tensor: ...
@overload
def grouped_wgrad(
    a: Operand, b: Operand, offsets: Tensor, *, out: Sequence[Tensor], **options: Any
) -> Sequence[Tensor]: ...
def grouped_wgrad(  # type: ignore[misc]  # the overloads leave the options out
    a: Operand,
    b: Operand,
    offsets: Tensor,
    *,
    out: Tensor | Sequence[Tensor] | None = None,
    accumulate: bool = False,
    out_dtype: torch.dtype | None = None,
    global_scale_a: Tensor | None = None,
    global_scale_b: Tensor | None = None,
    input_order: str = "tensor2d",
) -> Tensor | Sequence[Tensor]:
    """For each expert `e`, `a[:, start:end] @ b[start:end]`, where `end` is `offsets[e]`. It has no gradient.

    Args:
        a, b: (m, tokens) and (tokens, n), of one dtype or quantised along the tokens in one format.
        out: (experts, m, n), or a list with an (m, n) for each expert. It is returned.
        accumulate: Adds to `out`, in float32, and rounds once.
        out_dtype: Without `out`. By default the operands', or what they would dequantise to.
        global_scale_a, global_scale_b: float32 factors, one for each expert or one for all.
        input_order: "tensor_ragged" says that `a`, and `b` transposed, hold each expert's matrix whole in
            memory, one after another.
    """
    require_choice("input_order", input_order, _INPUT_ORDERS)
    require(out is not None or not accumulate, lambda: "'accumulate' needs an 'out' to add to.")
    format_a, format_b = (getattr(each, "format", None) for each in (a, b))
    require(
        format_a == format_b,
        lambda: f"'b' must have the format of 'a', {format_a or a.dtype}, but has {format_b or b.dtype}.",
    )
    factors = {
        "a.global_scale": getattr(a, "global_scale", None),
        "b.global_scale": getattr(b, "global_scale", None),
        "global_scale_a": global_scale_a,
        "global_scale_b": global_scale_b,
    }
    for name, factor in factors.items():
        shape = [] if factor is None or factor.dim() == 0 else offsets.shape
        require_tensor(name, factor, shape=shape, dtypes=(torch.float32,))
    blocks_at_offsets = all(getattr(each, "offsets", None) is offsets for each in (a, b))
    arguments = (
        *_arguments_of("a", a, 1, blocks_at_offsets),
        *_arguments_of("b", b, 0, blocks_at_offsets),
        offsets,
        [factor.detach() for factor in factors.values() if factor is not None],
        format_a,
        input_order == "tensor_ragged",
        blocks_at_offsets,
    )
    if out is None:
        result: Tensor = wgrad_op(*arguments, out_dtype or a.dtype)
        return result
    require(out_dtype is None, lambda: "'out_dtype' cannot be given with 'out', which has its own.")
    wgrad_into_op(*arguments, [out] if isinstance(out, Tensor) else list(out), accumulate)
    return out


def _arguments_of(
    name: str, x: Operand, token_axis: int, blocks_at_offsets: bool
) -> tuple[Tensor, Tensor | None, Tensor | None, bool]:
    if isinstance(x, Tensor):
        return x.detach(), None, None, False
    require(
        x.axis == token_axis,
        lambda: f"'{name}' must be quantised along its tokens, with dim={token_axis}, but has dim={x.axis}.",
    )
    return *x.operands(), None if blocks_at_offsets else x.offsets, x.swizzled


def _token_axes(
    a: Tensor,
    a_scales: Tensor | None,
    a_offsets: Tensor | None,
    a_swizzled: bool,
    b: Tensor,
    b_scales: Tensor | None,
    b_offsets: Tensor | None,
    b_swizzled: bool,
    offsets: Tensor,
    factors: list[Tensor],
    format: str | None,
    *others: Any,
) -> Dynamic:
    axes: Dynamic = {"a": {1: _TOKENS}, "b": {0: _TOKENS}}
    if format is None or a.shape[1] == 0:
        return axes
    return {
        **axes,
        **axis_of_scales("a_scales", a, 1, format, 1, a_swizzled),
        **axis_of_scales("b_scales", b, 0, format, 0, b_swizzled),
    }


def _result_shape(
    a: tuple[Tensor, Tensor | None, Tensor | None, bool],
    b: tuple[Tensor, Tensor | None, Tensor | None, bool],
    offsets: Tensor,
    format: str | None,
    blocks_at_offsets: bool,
) -> list[int]:
    require_tensor("a", a[0], shape=[None, None])
    require_tensor("b", b[0], shape=[a[0].shape[1], None], dtypes=(a[0].dtype,))
    require_groups("offsets", offsets)
    for name, (data, scales, own_offsets, swizzled), axis in (("a", a, 1), ("b", b, 0)):
        if format is None or scales is None:
            require_tensor(name, data, dtypes=FLOATS)
        else:
            check_quantized(
                name, data, scales, offsets if blocks_at_offsets else own_offsets, format, axis, swizzled
            )
    return [offsets.shape[0], a[0].shape[0], b[0].shape[1]]


def require_groups(name: str, groups: Tensor) -> None:
    require_tensor(name, groups, shape=[None], dtypes=INDICES)
    require(groups.shape[0] > 0, lambda: f"'{name}' must have at least one expert.")


@define_operator("grouped_wgrad", dynamic=_token_axes)
def wgrad_op(
    a: Tensor,
    a_scales: Tensor | None,
    a_offsets: Tensor | None,
    a_swizzled: bool,
    b: Tensor,
    b_scales: Tensor | None,
    b_offsets: Tensor | None,
    b_swizzled: bool,
    offsets: Tensor,
    factors: list[Tensor],
    format: str | None,
    ragged: bool,
    blocks_at_offsets: bool,
    out_dtype: torch.dtype,
) -> Tensor:
    shape = _result_shape(
        (a, a_scales, a_offsets, a_swizzled),
        (b, b_scales, b_offsets, b_swizzled),
        offsets,
        format,
        blocks_at_offsets,
    )
    require_choice("out_dtype", out_dtype, FLOATS)
    return a.new_empty(shape, dtype=out_dtype)


@define_operator("grouped_wgrad_into", dynamic=_token_axes, mutates=("out",))
def wgrad_into_op(
    a: Tensor,
    a_scales: Tensor | None,
    a_offsets: Tensor | None,
    a_swizzled: bool,
    b: Tensor,
    b_scales: Tensor | None,
    b_offsets: Tensor | None,
    b_swizzled: bool,
    offsets: Tensor,
    factors: list[Tensor],
    format: str | None,
    ragged: bool,
    blocks_at_offsets: bool,
    out: list[Tensor],
    accumulate: bool,
) -> None:
    shape = _result_shape(
        (a, a_scales, a_offsets, a_swizzled),
        (b, b_scales, b_offsets, b_swizzled),
        offsets,
        format,
        blocks_at_offsets,
    )
    if len(out) == 1 and out[0].dim() != 2:
        require_tensor("out", out[0], shape=shape, dtypes=FLOATS)
        return
    require(
        len(out) == shape[0],
        lambda: f"'out' must have a matrix for each of {shape[0]} experts, but has {len(out)}.",
    )
    for expert, matrix in enumerate(out):
        require_tensor(f"out[{expert}]", matrix, shape=shape[1:], dtypes=FLOATS)


@define_operator("grouped_bias_grad", dynamic={"dy": {0: _TOKENS}, "probs": {0: _TOKENS}})
def bias_grad_op(dy: Tensor, offsets: Tensor, probs: Tensor | None) -> Tensor:
    require_tensor("dy", dy, shape=[None, None], dtypes=FLOATS)
    require_tensor("probs", probs, shape=dy.shape[:1], dtypes=FLOATS)
    require_groups("offsets", offsets)
    return dy.new_empty(offsets.shape[0], dy.shape[1])
