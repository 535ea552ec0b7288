"""The loss that trains the indexer to predict where attention looks."""

from __future__ import annotations

from typing import Any, cast

from torch import Tensor

from castiron.ops._checks import FLOATS, INDICES, require_tensor
from castiron.ops._dispatch import Dynamic, define_operator
from castiron.ops._indexer_operands import Form, check_operands, dynamic_axes, empty_gradients, number_type


def indexer_loss(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    topk_idxs: Tensor,
    target: Tensor,
    *,
    topk_length: Tensor | None = None,
    topk_indices_global: bool = False,
    sm_scale: float = 1.0,
    loss_coeff: float = 1.0,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
) -> Tensor:
    """`loss_coeff` times the mean, over queries, of the cross entropy from `target` to the selected scores.

    Args:
        q, k, w, sm_scale, cu_seqlens_q, cu_seqlens_k: As for `indexer_scores`.
        topk_idxs: [batch, queries, slots]. A slot that names no key of its query's segment is left out.
        target: [batch, queries, slots], as from `indexer_target`. It is a constant.
        topk_length: [batch, queries]. Later slots are left out.
        topk_indices_global: The indices count from the first key of all segments, and may name any.
    """
    form = Form(cu_seqlens_q)
    per_query = map(form.batched, (w, topk_idxs, target.detach()))
    tensors = form.batched(q), form.keys(k, 3), *per_query, form.batched(topk_length)
    return cast(
        Tensor, _loss(*tensors, cu_seqlens_q, cu_seqlens_k, topk_indices_global, sm_scale, loss_coeff)
    )


def _dynamic(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    topk_idxs: Tensor,
    target: Tensor,
    topk_length: Tensor | None,
    cu_seqlens_q: Tensor | None,
    *others: Any,
) -> Dynamic:
    return dynamic_axes(q, cu_seqlens_q is not None, ["topk_idxs", "target", "topk_length"])


def _check_slots(q: Tensor, topk_idxs: Tensor, target: Tensor, topk_length: Tensor | None) -> None:
    require_tensor("q", q, dtypes=FLOATS)
    require_tensor("topk_idxs", topk_idxs, shape=(*q.shape[:2], None), dtypes=INDICES)
    require_tensor("target", target, shape=topk_idxs.shape, dtypes=FLOATS)
    require_tensor("topk_length", topk_length, shape=q.shape[:2], dtypes=INDICES)


@define_operator("indexer_loss_backward", dynamic=_dynamic)
def _backward(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    topk_idxs: Tensor,
    target: Tensor,
    topk_length: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    topk_indices_global: bool,
    sm_scale: float,
    loss_coeff: float,
    grad_loss: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    check_operands(q, k, w, cu_seqlens_q, cu_seqlens_k)
    _check_slots(q, topk_idxs, target, topk_length)
    require_tensor("grad_loss", grad_loss, shape=(), dtypes=FLOATS)
    return empty_gradients(q, k, w)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-3])
    ctx.options = inputs[-3:]


def _gradients(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(*ctx.saved_tensors, *ctx.options, grad_loss), *[None] * 8


@define_operator("indexer_loss", dynamic=_dynamic, backward=_gradients, setup_context=_save)
def _loss(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    topk_idxs: Tensor,
    target: Tensor,
    topk_length: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    topk_indices_global: bool,
    sm_scale: float,
    loss_coeff: float,
) -> Tensor:
    check_operands(q, k, w, cu_seqlens_q, cu_seqlens_k)
    _check_slots(q, topk_idxs, target, topk_length)
    return q.new_empty((), dtype=number_type(q))
