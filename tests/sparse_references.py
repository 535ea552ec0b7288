"""The sparse-attention operators in plain PyTorch, which works in the dtype that it is given."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor

INF = float("inf")


def wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def compress(
    kv: Tensor,
    score: Tensor,
    ape: Tensor,
    cu_seqlens: Tensor,
    *,
    coff: int = 1,
    total_comp: int | None = None,
) -> Tensor:
    """In float32 with one rounding at the end, which is stricter than the model's own code."""
    ratio, channels = len(ape), kv.shape[1] // coff

    def pool(values: Tensor, scores: Tensor) -> Tensor:
        groups = len(values) // ratio
        values, logits = (
            wide(x[: groups * ratio]).view(groups, ratio, coff * channels) for x in (values, scores)
        )
        logits = logits + ape
        if coff == 2:
            values, logits = overlapped(values, 0.0), overlapped(logits, -INF)
        return (logits.softmax(1) * values).sum(1)

    def overlapped(x: Tensor, fill: float) -> Tensor:
        low, high = x.chunk(2, -1)
        return torch.cat([torch.cat([torch.full_like(low[:1], fill), low[:-1]]), high], 1)

    rows = torch.cat([pool(kv[start:end], score[start:end]) for start, end in pairwise(cu_seqlens.tolist())])
    if total_comp is not None:
        padding = pool(kv[:ratio], score[:ratio]).detach().expand(total_comp, -1)
        rows = torch.cat([rows, padding])[:total_comp]
    return rows.to(kv.dtype)


def indexer_top_k(
    values: Tensor, seq_lens: Tensor, top_k: int, *, next_n: int = 1, tie_break: int = 0
) -> tuple[Tensor, Tensor]:
    indices = torch.full((len(values), top_k), -1, dtype=torch.int32)
    chosen = torch.full((len(values), top_k), -INF, dtype=values.dtype)
    for number, row in enumerate(values.cpu()):
        row = row[: max(int(seq_lens[number // next_n]) - next_n + number % next_n + 1, 0)]
        keys = torch.where((row == 0) & row.signbit(), -1e-300, row.double())
        if tie_break == 2:
            order = keys.argsort(stable=True).flip(0)
        else:
            order = keys.argsort(stable=True, descending=True)
        columns = order[:top_k].sort().values
        indices[number, : len(columns)] = columns
        chosen[number, : len(columns)] = row[columns]
    return indices, chosen


def all_scores(q: Tensor, k: Tensor, w: Tensor) -> Tensor:
    products = torch.einsum("bthd,bsd->bths", q, k.flatten(2))
    return (wide(products).relu() * wide(w)[..., None]).sum(2)


def indexer_scores(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    *,
    ratio: int = 1,
    q_causal_offsets: Tensor | None = None,
    sm_scale: float = 1,
) -> Tensor:
    tokens = torch.arange(1, q.shape[1] + 1, device=q.device)[None]
    if q_causal_offsets is not None:
        tokens = tokens + q_causal_offsets[:, None]
    hidden = torch.arange(k.shape[1], device=q.device) >= (tokens // ratio)[..., None]
    return (all_scores(q, k, w) * sm_scale).masked_fill(hidden, -INF)


def filled_slots(indices: Tensor, lengths: Tensor | None, count: int) -> Tensor:
    filled = (indices >= 0) & (indices < count)
    if lengths is None:
        return filled
    return filled & (torch.arange(indices.shape[-1], device=indices.device) < lengths[..., None])


def indexer_loss(
    q: Tensor,
    k: Tensor,
    w: Tensor,
    topk_idxs: Tensor,
    target: Tensor,
    *,
    topk_length: Tensor | None = None,
    sm_scale: float = 1,
    loss_coeff: float = 1,
) -> Tensor:
    filled = filled_slots(topk_idxs, topk_length, k.shape[1])
    scores = (all_scores(q, k, w) * sm_scale).gather(-1, (topk_idxs * filled).long())
    logarithms = scores.masked_fill(~filled, -1e30).log_softmax(-1)
    return -loss_coeff * (target.detach() * logarithms).masked_fill(~filled, 0).sum(-1).mean()


def masked_softmax(scores: Tensor, seen: Tensor, sinks: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The weights, and the log of the sum without the sinks. A row that sees nothing has 0 and -inf."""
    is_empty = ~seen.any(-1, keepdim=True)
    scores = scores.masked_fill(~seen, -INF).masked_fill(is_empty, 0)
    with_sinks = scores if sinks is None else torch.cat([scores, sinks.expand(*scores.shape[:-1], 1)], -1)
    weights = with_sinks.softmax(-1)[..., : scores.shape[-1]].masked_fill(is_empty, 0)
    return weights, scores.logsumexp(-1).masked_fill(is_empty[..., 0], -INF)


def listed_scores(
    q: Tensor, kv: Tensor, topk_idxs: Tensor, topk_length: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The listed rows, their scores, and which slots are filled."""
    filled = filled_slots(topk_idxs, topk_length, len(kv))
    rows = kv[topk_idxs * filled].masked_fill(~filled[..., None], 0)
    return rows, wide(q @ rows.mT) * q.shape[-1] ** -0.5, filled[:, None]


def sparse_attention(
    q: Tensor,
    kv: Tensor,
    topk_idxs: Tensor,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    rows, scores, filled = listed_scores(q, kv, topk_idxs, topk_length)
    weights, lse = masked_softmax(scores, filled, None if attn_sink is None else attn_sink[:, None])
    max_logits = scores.detach().masked_fill(~filled, -INF).amax(-1)
    return weights.to(q.dtype) @ rows[..., :512], lse.masked_fill(lse == -INF, INF), max_logits


def indexer_target(q: Tensor, kv: Tensor, topk_idxs: Tensor, topk_length: Tensor | None = None) -> Tensor:
    _, scores, filled = listed_scores(q, kv, topk_idxs, topk_length)
    return masked_softmax(scores, filled)[0].mean(1).detach()


def block_sparse_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q2k_block_index: Tensor,
    *,
    sparse_block_size: int = 128,
    q2k_block_nums: Tensor | None = None,
    block_sizes: Tensor | None = None,
    layout: str = "bhsd",
) -> tuple[Tensor, Tensor]:
    token_axis = layout.index("s")
    q, k, v = (x.transpose(token_axis, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    queries, keys = (torch.arange(x.shape[2], device=x.device) for x in (q, k))

    key_blocks = keys // sparse_block_size
    blocks = q2k_block_index.masked_fill(~filled_slots(q2k_block_index, q2k_block_nums, len(keys)), -1)
    seen = (blocks[..., None] == key_blocks).any(-2)[:, :, queries // sparse_block_size]
    if block_sizes is not None:
        sizes = block_sizes[..., key_blocks]
        sizes = sizes.view(*sizes.shape[:-1], *[1] * (4 - sizes.dim()), -1)
        seen = seen & (keys % sparse_block_size < sizes)

    weights, lse = masked_softmax(wide(q @ k.mT) * q.shape[-1] ** -0.5, seen)
    return (weights.to(q.dtype) @ v).transpose(token_axis, 2), lse
