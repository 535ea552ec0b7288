"""Block-sparse attention: each block of queries, in each head, has its own list of blocks of keys."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from castiron.ops._checks import FLOATS, INDICES, require, require_choice, require_tensor
from castiron.ops._dispatch import Axis, Dynamic, define_operator
from castiron.ops._indexer_operands import number_type
from castiron.ops._sparse_attention import scale_or_default

_TOKEN_AXES = {"bhsd": 2, "bshd": 1}


def block_sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q2k_block_index: Tensor,
    *,
    sparse_block_size: int = 128,
    q2k_block_nums: Tensor | None = None,
    block_sparse_num: int | None = None,
    block_sizes: Tensor | None = None,
    softmax_scale: float | None = None,
    layout: str = "bhsd",
    return_lse: bool = False,
    allow_empty_block_nums: bool = True,
) -> Any:
    """Each query takes one softmax over all the keys that are listed for its block.

    Args:
        q, k, v: [batch, heads, tokens, width], or with `layout="bshd"` [batch, tokens, heads, width]. Several
            heads of `q` may share one of `k` and `v`.
        q2k_block_index: [batch, heads, query blocks, slots]. A slot that names no block is left out.
        q2k_block_nums: [batch, heads, query blocks]. Later slots are left out.
        block_sparse_num: The same for all lists, where `q2k_block_nums` is not given.
        block_sizes: [blocks], [batch, blocks] or [batch, heads, blocks]: how many keys each block holds.
        softmax_scale: By default `width ** -0.5`.
        allow_empty_block_nums: Has no effect, since a list may always be empty.

    Returns:
        `out`, in the inputs' layout, and with `return_lse` also `lse`, float32 [batch, heads, queries].
        Without keys they are 0 and -inf.
    """
    lists = q2k_block_index, q2k_block_nums, block_sizes
    scale = scale_or_default(softmax_scale, q)
    out, lse = _forward(q, k, v, *lists, block_sparse_num, sparse_block_size, scale, layout)
    return (out, lse) if return_lse else out


def _dynamic(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q2k_block_index: Tensor,
    q2k_block_nums: Tensor | None,
    block_sizes: Tensor | None,
    block_sparse_num: int | None,
    sparse_block_size: int,
    softmax_scale: float,
    layout: str,
    *others: Any,
) -> Dynamic:
    blocks = 256
    batch = {0: Axis("batch", typical=1)}
    queries = Axis("queries", typical=blocks * sparse_block_size)
    keys = Axis("keys", typical=blocks * sparse_block_size, most=2**31 - 1)
    lists = batch | {2: Axis("query_blocks", typical=blocks)}
    has_batched_sizes = block_sizes is not None and block_sizes.dim() > 1
    return {
        **{name: batch | {_TOKEN_AXES[layout]: queries} for name in ("q", "out", "grad_out")},
        **{name: batch | {_TOKEN_AXES[layout]: keys} for name in ("k", "v")},
        **{name: batch | {2: queries} for name in ("lse", "grad_lse")},
        "q2k_block_index": lists | {3: Axis("slots", typical=32)},
        "q2k_block_nums": lists,
        "block_sizes": (batch if has_batched_sizes else {}) | {-1: Axis("key_blocks", typical=blocks)},
        "block_sparse_num": Axis("filled_slots", typical=32),
    }


def _empty_results(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q2k_block_index: Tensor,
    q2k_block_nums: Tensor | None,
    block_sizes: Tensor | None,
    block_sparse_num: int | None,
    sparse_block_size: int,
    softmax_scale: float,
    layout: str,
) -> tuple[Tensor, Tensor]:
    require_choice("layout", layout, _TOKEN_AXES)
    require(sparse_block_size > 0, lambda: f"'sparse_block_size' is not positive: {sparse_block_size}.")
    require_tensor("q", q, shape=(None, None, None, None), dtypes=FLOATS)
    require_tensor("k", k, shape=(q.shape[0], None, None, q.shape[3]), dtypes=(q.dtype,))
    require_tensor("v", v, shape=(*k.shape[:3], None), dtypes=(q.dtype,))
    batch, heads, queries, _ = q.transpose(_TOKEN_AXES[layout], 2).shape
    _, key_heads, keys, _ = k.transpose(_TOKEN_AXES[layout], 2).shape
    require(
        key_heads > 0 and heads % key_heads == 0,
        lambda: f"the {key_heads} heads of 'k' must divide the {heads} of 'q'.",
    )

    query_blocks, key_blocks = (
        (tokens + sparse_block_size - 1) // sparse_block_size for tokens in (queries, keys)
    )
    require_tensor(
        "q2k_block_index", q2k_block_index, shape=(batch, heads, query_blocks, None), dtypes=INDICES
    )
    require_tensor("q2k_block_nums", q2k_block_nums, shape=(batch, heads, query_blocks), dtypes=INDICES)
    if block_sizes is not None:
        leading = (batch, heads)[: max(block_sizes.dim() - 1, 0)]
        require_tensor("block_sizes", block_sizes, shape=(*leading, key_blocks), dtypes=INDICES)
    return q.new_empty(*q.shape[:3], v.shape[3]), q.new_empty(batch, heads, queries, dtype=number_type(q))


@define_operator("block_sparse_attention_backward", dynamic=_dynamic)
def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q2k_block_index: Tensor,
    q2k_block_nums: Tensor | None,
    block_sizes: Tensor | None,
    block_sparse_num: int | None,
    sparse_block_size: int,
    softmax_scale: float,
    layout: str,
    out: Tensor,
    lse: Tensor,
    grad_out: Tensor,
    grad_lse: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    lists = q2k_block_index, q2k_block_nums, block_sizes
    like_out, like_lse = _empty_results(
        q, k, v, *lists, block_sparse_num, sparse_block_size, softmax_scale, layout
    )
    for name, tensor, like in (
        ("out", out, like_out),
        ("grad_out", grad_out, like_out),
        ("lse", lse, like_lse),
        ("grad_lse", grad_lse, like_lse),
    ):
        require_tensor(name, tensor, shape=like.shape, dtypes=(like.dtype,))
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:-4], *output)
    ctx.options = inputs[-4:]
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad_out: Tensor | None, grad_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    *tensors, out, lse = ctx.saved_tensors
    grad_out = torch.zeros_like(out) if grad_out is None else grad_out
    return *_backward(*tensors, *ctx.options, out, lse, grad_out, grad_lse), *[None] * 7


_forward = define_operator(
    "block_sparse_attention", dynamic=_dynamic, backward=_gradients, setup_context=_save
)(_empty_results)
