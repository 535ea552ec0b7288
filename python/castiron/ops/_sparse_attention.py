"""Sparse attention: each query has its own list of keys, which all its heads share."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor

from castiron.ops._checks import FLOATS, INDICES, require, require_tensor
from castiron.ops._dispatch import Axis, Dynamic, define_operator
from castiron.ops._indexer_operands import number_type

_DEFAULT_VALUE_DIM = 512

_QUERIES = {0: Axis("queries", typical=4096, most=2**19)}
_DYNAMIC: Dynamic = {
    **dict.fromkeys(["q", "topk_idxs", "topk_length", "out", "lse", "grad_out", "grad_lse"], _QUERIES),
    "kv": {0: Axis("keys", typical=8192, most=2**24)},
}


def sparse_attention(
    q: Tensor,
    kv: Tensor,
    topk_idxs: Tensor,
    *,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    softmax_scale: float | None = None,
    value_dim: int | None = None,
    return_lse: bool = False,
    return_max_logits: bool = False,
    indexer_topk: int | None = None,
) -> Any:
    """Attention over the rows of `kv` that each query lists. A row is a key, and starts with its value.

    Args:
        q: [queries, heads, width].
        kv: [keys, width].
        topk_idxs: [queries, slots]. A slot that names no row is left out, and repeats count separately.
        attn_sink: [heads], the score of one more key, whose value is zero.
        topk_length: [queries]. Later slots are left out.
        softmax_scale: By default `width ** -0.5`.
        value_dim: The width of a value: by default 512, or all of a narrower row.
        indexer_topk: Also return the `lse` of so many first slots.

    Returns:
        `out` [queries, heads, value_dim], alone or in a tuple with those of `lse`, `max_logits` and
        `lse_indexer` that were asked for. They are float32 [queries, heads], and leave out the sink. Without
        keys, `out` is 0, `lse` is +inf and `max_logits` is -inf.
    """
    scale = scale_or_default(softmax_scale, q)
    if value_dim is None:
        value_dim = min(q.shape[-1], _DEFAULT_VALUE_DIM)
    out, lse, max_logits = _forward(q, kv, topk_idxs, topk_length, attn_sink, scale, value_dim)
    extras = [lse] * return_lse + [max_logits] * return_max_logits
    if indexer_topk is not None:
        require(indexer_topk >= 0, lambda: f"'indexer_topk' is negative: {indexer_topk}.")
        extras.append(_forward(q, kv, topk_idxs[:, :indexer_topk], topk_length, None, scale, value_dim)[1])
    return (out, *extras) if extras else out


def indexer_target(
    q: Tensor,
    kv: Tensor,
    topk_idxs: Tensor,
    lse: Tensor,
    *,
    topk_length: Tensor | None = None,
    softmax_scale: float | None = None,
) -> Tensor:
    """Each slot's attention weight, summed over the heads and scaled so that a query's add up to 1.

    The arguments are `sparse_attention`'s, and its `lse`. The result, float32 [queries, slots], is the
    `target` of `indexer_loss`, and has no gradient.
    """
    scale = scale_or_default(softmax_scale, q)
    return cast(Tensor, _target(q.detach(), kv.detach(), topk_idxs, topk_length, lse.detach(), scale))


def scale_or_default(softmax_scale: float | None, q: Tensor) -> float:
    require(q.dim() > 0 and q.shape[-1] > 0, lambda: f"'q' has the shape {list(q.shape)}, and so no width.")
    return float(int(q.shape[-1]) ** -0.5 if softmax_scale is None else softmax_scale)


def _check(
    q: Tensor, kv: Tensor, topk_idxs: Tensor, topk_length: Tensor | None, attn_sink: Tensor | None
) -> None:
    require_tensor("q", q, shape=(None, None, None), dtypes=FLOATS)
    require_tensor("kv", kv, shape=(None, q.shape[2]), dtypes=(q.dtype,))
    require_tensor("topk_idxs", topk_idxs, shape=(q.shape[0], None), dtypes=INDICES)
    require_tensor("topk_length", topk_length, shape=q.shape[:1], dtypes=INDICES)
    require_tensor("attn_sink", attn_sink, shape=q.shape[1:2], dtypes=FLOATS)


@define_operator("indexer_target", dynamic=_DYNAMIC)
def _target(
    q: Tensor, kv: Tensor, topk_idxs: Tensor, topk_length: Tensor | None, lse: Tensor, softmax_scale: float
) -> Tensor:
    _check(q, kv, topk_idxs, topk_length, None)
    require_tensor("lse", lse, shape=q.shape[:2], dtypes=FLOATS)
    return q.new_empty(topk_idxs.shape, dtype=number_type(q))


@define_operator("sparse_attention_backward", dynamic=_DYNAMIC)
def _backward(
    grad_out: Tensor,
    grad_lse: Tensor | None,
    q: Tensor,
    kv: Tensor,
    topk_idxs: Tensor,
    topk_length: Tensor | None,
    attn_sink: Tensor | None,
    out: Tensor,
    lse: Tensor,
    softmax_scale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    _check(q, kv, topk_idxs, topk_length, attn_sink)
    require_tensor("out", out, shape=(*q.shape[:2], None), dtypes=(q.dtype,))
    require_tensor("grad_out", grad_out, shape=out.shape, dtypes=(q.dtype,))
    require_tensor("lse", lse, shape=q.shape[:2], dtypes=(number_type(q),))
    require_tensor("grad_lse", grad_lse, shape=lse.shape, dtypes=(lse.dtype,))
    return q.new_empty(q.shape), kv.new_empty(kv.shape), lse.new_empty(q.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    *tensors, ctx.softmax_scale, _ = inputs
    out, lse, max_logits = output
    ctx.save_for_backward(*tensors, out, lse)
    ctx.mark_non_differentiable(max_logits)
    ctx.set_materialize_grads(False)


def _gradients(
    ctx: Any, grad_out: Tensor | None, grad_lse: Tensor | None, grad_max_logits: None
) -> tuple[Tensor | None, ...]:
    *_, attn_sink, out, _ = ctx.saved_tensors
    grad_out = torch.zeros_like(out) if grad_out is None else grad_out
    grad_q, grad_kv, grad_sink = _backward(grad_out, grad_lse, *ctx.saved_tensors, ctx.softmax_scale)
    return grad_q, grad_kv, None, None, None if attn_sink is None else grad_sink, None, None


@define_operator("sparse_attention", dynamic=_DYNAMIC, backward=_gradients, setup_context=_save)
def _forward(
    q: Tensor,
    kv: Tensor,
    topk_idxs: Tensor,
    topk_length: Tensor | None,
    attn_sink: Tensor | None,
    softmax_scale: float,
    value_dim: int,
) -> tuple[Tensor, Tensor, Tensor]:
    _check(q, kv, topk_idxs, topk_length, attn_sink)
    require(
        0 < value_dim <= q.shape[2], lambda: f"'value_dim' must be 1 to {q.shape[2]}, but is {value_dim}."
    )
    lse = q.new_empty(q.shape[:2], dtype=number_type(q))
    return q.new_empty(*q.shape[:2], value_dim), lse, torch.empty_like(lse)
