"""Times the sparse-attention operators on a GPU, beside the best that PyTorch offers.

Times are medians in milliseconds, with L2 flushed between runs.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from triton.testing import do_bench  # type: ignore[import-untyped]

from benchmarks.timing import hardware
from castiron import ops

Run = Callable[[], Any]


@dataclass
class Case:
    ours: Run
    peer: Run
    differentiated: Sequence[Tensor] = ()
    compiles_peer: bool = True


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def int32(values: Sequence[int]) -> Tensor:
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def compressor(segments: int, tokens: int, ratio: int, coff: int, channels: int) -> Case:
    """The segments are of one length, which spares the peer all work on indices."""
    kv, score = (randn(segments * tokens, coff * channels) for _ in range(2))
    ape = randn(ratio, coff * channels, dtype=torch.float32)
    bounds = int32(range(0, len(kv) + 1, tokens))

    def overlapped(groups: Tensor, fill: float) -> Tensor:
        low, high = groups.chunk(2, dim=-1)
        return torch.cat([F.pad(low[:, :-1], (0, 0, 0, 0, 1, 0), value=fill), high], dim=2)

    def peer() -> Tensor:
        shape = (segments, tokens // ratio, ratio, coff * channels)
        values, logits = kv.view(shape).float(), score.view(shape).float() + ape
        if coff == 2:
            values, logits = overlapped(values, 0.0), overlapped(logits, -torch.inf)
        return (logits.softmax(2) * values).sum(2).to(kv.dtype).flatten(0, 1)

    ours = partial(ops.compress, kv, score, ape, bounds, coff=coff, total_comp=len(kv) // ratio)
    return Case(ours, peer, (kv, score, ape))


def top_k(rows: int, columns: int, k: int) -> Case:
    scores, lengths = torch.randn(rows, columns, device="cuda"), int32([columns] * rows)
    ours = partial(ops.indexer_top_k, scores, lengths, k, return_val=False)
    return Case(ours, lambda: scores.topk(k, sorted=False).indices, compiles_peer=False)


def indexer(queries: int, keys: int, k: int | None = None) -> Case:
    """Every key is visible."""
    q, key_rows, w = randn(1, queries, 64, 128), randn(1, keys, 128), randn(1, queries, 64)
    offsets = int32([keys])

    def scores() -> Tensor:
        return ((q @ key_rows[0].T).relu().float() * w[..., None]).sum(2)

    if k is None:
        return Case(partial(ops.indexer_scores, q, key_rows, w, q_causal_offsets=offsets), scores)
    return Case(
        lambda: ops.indexer_select(q, key_rows, w, k, q_causal_offsets=offsets)[0],
        lambda: scores().topk(k, sorted=False).indices,
    )


def chosen_keys(queries: int, keys: int, k: int) -> Tensor:
    return torch.rand(queries, keys, device="cuda").topk(k).indices


def indexer_loss(queries: int, keys: int, k: int) -> Case:
    q, key_rows, w = randn(1, queries, 64, 128), randn(1, keys, 128), randn(1, queries, 64)
    chosen = chosen_keys(queries, keys, k)[None]
    target = torch.randn(chosen.shape, device="cuda").softmax(-1)

    def peer() -> Any:
        scores = ((q @ key_rows[0, chosen].mT).relu().float() * w[..., None]).sum(2)
        return -(target * scores.log_softmax(-1)).sum(-1).mean()

    return Case(partial(ops.indexer_loss, q, key_rows, w, chosen.int(), target), peer, (q, key_rows, w))


def indexer_target(queries: int, keys: int, k: int) -> Case:
    q, kv, chosen = randn(queries, 64, 512), randn(keys, 512), chosen_keys(queries, keys, k)
    _, lse = ops.sparse_attention(q, kv, chosen, return_lse=True)

    def peer() -> Any:
        weights = ((q @ kv[chosen].mT).float() * 512**-0.5 - lse[..., None]).exp().sum(1)
        return weights / weights.sum(-1, keepdim=True)

    return Case(partial(ops.indexer_target, q, kv, chosen.int(), lse), peer)


def sparse_attention(queries: int, keys: int, heads: int, k: int) -> Case:
    q, kv = randn(queries, heads, 512), randn(keys, 512)
    chosen = chosen_keys(queries, keys, k)

    def peer() -> Any:
        rows = kv[chosen]
        return ((q @ rows.mT).float() * 512**-0.5).softmax(-1).to(q.dtype) @ rows

    return Case(partial(ops.sparse_attention, q, kv, chosen.int()), peer, (q, kv))


def block_sparse(tokens: int, heads: int, kept: int, block_size: int) -> Case:
    blocks = tokens // block_size
    q, k, v = (randn(1, heads, tokens, 128) for _ in range(3))
    index = torch.rand(1, heads, blocks, blocks, device="cuda").argsort(-1).int()
    counts = torch.full((1, heads, blocks), kept, device="cuda", dtype=torch.int32)
    mask = BlockMask.from_kv_blocks(torch.zeros_like(counts), index, counts, index, BLOCK_SIZE=block_size)
    ours = partial(
        ops.block_sparse_attention, q, k, v, index, sparse_block_size=block_size, q2k_block_nums=counts
    )
    return Case(ours, partial(flex_attention, q, k, v, block_mask=mask), (q, k, v))


CASES: dict[str, Callable[[], Case]] = {
    "compress-r4": partial(compressor, 3, 8192, 4, 2, 512),
    "compress-r128": partial(compressor, 1, 65536, 128, 1, 512),
    "top-k-4096": partial(top_k, 4096, 32768, 2048),
    "top-k-4": partial(top_k, 4, 65536, 2048),
    "indexer-scores": partial(indexer, 2048, 16384),
    "indexer-select": partial(indexer, 2048, 16384, 2048),
    "indexer-loss": partial(indexer_loss, 4096, 8192, 512),
    "indexer-target": partial(indexer_target, 4096, 8192, 512),
    "sparse-attention": partial(sparse_attention, 4096, 8192, 64, 640),
    "block-sparse": partial(block_sparse, 32768, 16, 26, 128),
}


def as_graph(run: Run) -> Run:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def times(run: Run, differentiated: Sequence[Tensor], captured: bool) -> str:
    """Of the forward and, if anything is differentiated, of the forward and backward together."""

    def median(timed: Run) -> str:
        return f"{do_bench(as_graph(timed) if captured else timed, return_mode='median'):.3f}"

    with torch.no_grad():
        text = median(run)
    if differentiated:
        grad = torch.randn_like(run())
        text += f" / {median(lambda: torch.autograd.grad(run(), differentiated, grad))}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"by default all of {', '.join(CASES)}")
    parser.add_argument("--no-peer", action="store_true", help="do not compile and time PyTorch's version")
    parser.add_argument("--portable", action="store_true", help="take the path of other GPUs than sm_90")
    parser.add_argument("--captured", action="store_true", help="replay CUDA graphs, which leaves out Python")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    print(f"{hardware('cuda')}\n{'Forward / with backward':24} {'Castiron':>16} {'PyTorch':>16}")
    for name in options.cases or CASES:
        case = CASES[name]()
        with ops.portable(options.portable):
            ours = times(case.ours, case.differentiated, options.captured)
        torch.compiler.reset()
        peer = torch.compile(case.peer, dynamic=False) if case.compiles_peer else case.peer
        theirs = "" if options.no_peer else times(peer, case.differentiated, options.captured)
        print(f"{name:24} {ours:>16} {theirs:>16}", flush=True)


if __name__ == "__main__":
    main()
