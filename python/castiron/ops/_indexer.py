"""The lightning indexer's scores, alone or with the selection of the best."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor

from castiron._native import Error
from castiron.ops._checks import FLOATS, INDICES, require, require_tensor
from castiron.ops._dispatch import Dynamic, define_operator
from castiron.ops._indexer_operands import Form, check_operands, dynamic_axes, empty_gradients, number_type
from castiron.ops._top_k import check_selection


def indexer_scores(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    *,
    ratio: int = 1,
    q_causal_offsets: Tensor | None = None,
    sm_scale: float = 1.0,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_k: int | None = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
) -> Tensor:
    """`sm_scale` times the sum over the heads of `w * relu(q . k)`, or -inf for a key that is not visible.

    Args:
        q: [batch, queries, heads, width]. Packed tensors all lack the batch.
        k: [batch, keys, 1, width], or without the 1.
        w: [batch, queries, heads].
        ratio, q_causal_offsets: Query `t` of a segment sees `(offset + t + 1) // ratio` keys.
        cu_seqlens_q, cu_seqlens_k: The prefix sums that cut packed input into segments.
        max_seqlen_k: The columns of a packed result. Without it, the call waits for the device to learn them.
        q_scale, k_scale: Positive factors for each row of q and k, as float8 needs.

    Returns:
        float32 [batch, queries, keys].
    """
    if cu_seqlens_k is not None and max_seqlen_k is None:
        max_seqlen_k = cast(int, cu_seqlens_k.diff().max().item())
    form = Form(cu_seqlens_q)
    operands = _operands(form, q, k, w, q_scale, k_scale)
    return form.as_given(
        _scores(*operands, q_causal_offsets, cu_seqlens_q, cu_seqlens_k, max_seqlen_k, ratio, sm_scale)
    )


def indexer_select(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    top_k: int,
    *,
    ratio: int = 1,
    q_causal_offsets: Tensor | None = None,
    sm_scale: float = 1.0,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_k: int | None = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    tie_break: int = 0,
) -> tuple[Tensor, Tensor]:
    """`indexer_top_k` of each query's visible `indexer_scores`, which are never all in memory.

    It never waits for the device: `max_seqlen_k` only saves memory.

    Returns:
        `indices`, which count from the segment's first key, and `values`: [batch, queries, top_k].
    """
    form = Form(cu_seqlens_q)
    operands = _operands(form, q.detach(), k.detach(), w.detach(), q_scale, k_scale)
    indices, values = _select(
        *operands,
        q_causal_offsets,
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_k,
        ratio,
        sm_scale,
        top_k,
        tie_break,
    )
    return form.as_given(indices), form.as_given(values)


def _operands(
    form: Form, q: Tensor, k: Tensor, w: Tensor, q_scale: Tensor | None, k_scale: Tensor | None
) -> tuple[Tensor | None, ...]:
    return form.batched(q), form.keys(k, 3), form.batched(w), form.batched(q_scale), form.keys(k_scale, 2)


def _dynamic(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    q_scale: Tensor | None,
    k_scale: Tensor | None,
    q_causal_offsets: Tensor | None,
    cu_seqlens_q: Tensor | None,
    *others: Any,
) -> Dynamic:
    is_packed = cu_seqlens_q is not None
    axes = dynamic_axes(q, is_packed, ["q_scale"])
    axes["grad_scores"] = axes["q"] | {2: axes["max_seqlen_k"] if is_packed else axes["k"][1]}
    return axes


def _empty_scores(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    q_scale: Tensor | None,
    k_scale: Tensor | None,
    q_causal_offsets: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_k: int | None,
    ratio: int,
    sm_scale: float,
) -> Tensor:
    segments = check_operands(q, k, w, cu_seqlens_q, cu_seqlens_k)
    require_tensor("q_scale", q_scale, shape=w.shape, dtypes=FLOATS)
    require_tensor("k_scale", k_scale, shape=k.shape[:2], dtypes=FLOATS)
    require_tensor("q_causal_offsets", q_causal_offsets, shape=(segments,), dtypes=INDICES)
    require(ratio > 0, lambda: f"'ratio' must be positive, but is {ratio}.")
    require(max_seqlen_k is None or cu_seqlens_q is not None, lambda: "'max_seqlen_k' is for packed input.")
    columns = k.shape[1] if max_seqlen_k is None else max_seqlen_k
    torch._check_with(Error, columns >= 0, lambda: f"'max_seqlen_k' is negative: {columns}.")
    return q.new_empty(*q.shape[:2], columns, dtype=number_type(q))


@define_operator("indexer_select", dynamic=_dynamic)
def _select(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    q_scale: Tensor | None,
    k_scale: Tensor | None,
    q_causal_offsets: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_k: int | None,
    ratio: int,
    sm_scale: float,
    top_k: int,
    tie_break: int,
) -> tuple[Tensor, Tensor]:
    check_selection(top_k, tie_break)
    scores = _empty_scores(
        q, k, w, q_scale, k_scale, q_causal_offsets, cu_seqlens_q, cu_seqlens_k, max_seqlen_k, ratio, sm_scale
    )
    shape = (*q.shape[:2], top_k)
    return scores.new_empty(shape, dtype=torch.int32), scores.new_empty(shape)


@define_operator("indexer_scores_backward", dynamic=_dynamic)
def _backward(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    q_scale: Tensor | None,
    k_scale: Tensor | None,
    q_causal_offsets: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_k: int | None,
    ratio: int,
    sm_scale: float,
    grad_scores: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    scores = _empty_scores(
        q, k, w, q_scale, k_scale, q_causal_offsets, cu_seqlens_q, cu_seqlens_k, max_seqlen_k, ratio, sm_scale
    )
    require_tensor("grad_scores", grad_scores, shape=scores.shape, dtypes=(scores.dtype,))
    require(
        q_scale is None and k_scale is None,
        lambda: "indexer_scores has no derivative with 'q_scale' or 'k_scale'. Multiply them in first.",
    )
    return empty_gradients(q, k, w)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-3])
    ctx.options = inputs[-3:]


def _gradients(ctx: Any, grad_scores: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(*ctx.saved_tensors, *ctx.options, grad_scores), *[None] * 8


_scores = define_operator("indexer_scores", dynamic=_dynamic, backward=_gradients, setup_context=_save)(
    _empty_scores
)
