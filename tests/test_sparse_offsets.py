"""Tensors of more than 2^31 elements. The end of each result must be that of a call on the end alone."""

import pytest
import torch

from castiron import ops
from support import NO_GPU, assert_same_bits

CASTIRON = torch.ops.castiron


def randn(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def int32(values):
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def compressor():
    kv, ape = randn(2**21 + 64, 1024), randn(4, 1024).float()

    def run(kv, bounds):
        out = ops.compress(kv, kv, ape, int32(bounds), coff=2)
        gradients = CASTIRON.compress_backward(out, kv, kv, ape, int32(bounds), 2)[:2]
        return out[-16:], [gradient[-64:] for gradient in gradients]

    return run(kv, [0, 2**21, len(kv)]), run(kv[-64:], [0, 64])


def scores_and_top_k():
    q, k, w = randn(1, 8200, 16, 32), randn(1, 262209, 32), randn(1, 8200, 16)

    def run(q, w):
        scores = ops.indexer_scores(q, k, w, q_causal_offsets=int32([k.shape[1]]))[0]
        best = ops.indexer_top_k(scores, int32([k.shape[1]] * len(scores)), 2048)
        return [result[-3:] for result in (scores, *best)]

    return run(q, w), run(q[:, -3:], w[:, -3:])


def sparse_gradients(q, kv, indices):
    out, lse = ops.sparse_attention(q, kv, indices, return_lse=True)
    return out, *CASTIRON.sparse_attention_backward(
        out, None, q, kv, indices, None, None, out, lse, 512**-0.5
    )[:2]


def sparse_attention_of_many_queries():
    """Only the last queries name the last keys."""
    q, kv = randn(2**16 + 8, 64, 512), randn(1000, 512)
    indices = torch.randint(992, (len(q), 64), device="cuda")
    indices[-8:] += 8
    whole, end = sparse_gradients(q, kv, indices), sparse_gradients(q[-8:], kv, indices[-8:])
    return [result[-8:] for result in whole], [result[-8:] for result in end]


def sparse_attention_over_many_keys():
    q, kv, indices = randn(8, 64, 512), randn(2**22 + 8, 512), torch.randint(8, (8, 64), device="cuda")
    return [result[-8:] for result in sparse_gradients(q, kv, indices + 2**22)], sparse_gradients(
        q, kv[-8:], indices
    )


def block_sparse_attention():
    """Each block attends to itself."""

    def run(x):
        index = torch.arange(x.shape[2] // 128, device="cuda").view(1, 1, -1, 1)
        lists = index, None, None, None, 128, 0.1, "bhsd"
        out, lse = CASTIRON.block_sparse_attention(x, x, x, *lists)
        gradients = CASTIRON.block_sparse_attention_backward(x, x, x, *lists, out, lse, x, None)
        return [result[:, :, -128:] for result in (out, lse, *gradients)]

    x = randn(1, 1, 2**24 + 128, 128)
    return run(x), run(x[:, :, -128:])


def test_offsets_beyond_32_bits(hopper):
    """One test, so that only one case at a time takes its 20 GiB."""
    if not hopper.can_run:
        pytest.skip(NO_GPU)
    cases = (
        compressor,
        scores_and_top_k,
        sparse_attention_of_many_queries,
        sparse_attention_over_many_keys,
        block_sparse_attention,
    )
    for case in cases:
        for portable in (False, True):
            with ops.portable(portable):
                assert_same_bits(*case())
            torch.cuda.empty_cache()
