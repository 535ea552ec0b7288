"""castiron.ops.block_sparse_attention."""

from functools import partial

import pytest
import torch

import castiron
import sparse_references as plain
from castiron import ops
from operator_support import call, judge, randn
from support import assert_same_bits

attend = partial(ops.block_sparse_attention, return_lse=True)


def operands(queries, keys, block_size, heads=(4, 2), widths=(64, 64), dtype=torch.bfloat16, layout="bhsd"):
    """Each list has all the blocks in some order, and one that does not exist."""

    def tokens(count, head_count, width):
        shape = (head_count, count) if layout == "bhsd" else (count, head_count)
        return randn(2, *shape, width, dtype=dtype)

    query_blocks, key_blocks = -(-queries // block_size), -(-keys // block_size)
    index = torch.rand(2, heads[0], query_blocks, key_blocks + 1).argsort(-1).int()
    q = tokens(queries, heads[0], widths[0])
    return q, tokens(keys, heads[1], widths[0]), tokens(keys, heads[1], widths[1]), index


def counts_for(index):
    counts = torch.randint(1, index.shape[-1], index.shape[:3], dtype=torch.int32)
    counts[0, 1, 0] = counts[1, 0, -1] = 0
    return counts


def test_counts_partial_blocks_and_grouped_queries(target):
    for queries, keys in ((300, 450), (1, 128)):
        *qkv, index = operands(queries, keys, 128)
        out, lse, grad_q, *_ = judge(
            target, attend, plain.block_sparse_attention, *qkv, index, q2k_block_nums=counts_for(index)
        )
        assert not out[0, 1, :128].any()
        assert not grad_q[0, 1, :128].any()
        assert lse[0, 1, :128].isneginf().all()


def test_block_sizes_and_tokens_first(target):
    *qkv, index = operands(130, 250, 64, (2, 2), (96, 128), torch.float16, "bshd")
    sizes = torch.randint(1, 65, (2, 2, 4), dtype=torch.int32)
    options = {"sparse_block_size": 64, "block_sizes": sizes, "layout": "bshd"}
    judge(target, attend, plain.block_sparse_attention, *qkv, index[..., :3], **options)


@pytest.mark.parametrize(
    ("block_size", "widths", "layout", "size_axes"),
    [
        (128, (128, 128), "bhsd", 0),
        (128, (128, 128), "bshd", 1),
        (64, (128, 128), "bhsd", 2),
        (64, (64, 64), "bhsd", 0),
        (128, (96, 96), "bhsd", 0),
        (40, (36, 20), "bhsd", 1),
    ],
)
def test_many_blocks_on_a_gpu(gpu_target, block_size, widths, layout, size_axes):
    *qkv, index = operands(2500, 4300, block_size, (6, 2), widths, layout=layout)
    options = {"sparse_block_size": block_size, "layout": layout, "q2k_block_nums": counts_for(index)}
    if size_axes:
        shape = (2, index.shape[-1] - 1)[-size_axes:]
        options["block_sizes"] = torch.randint(1, block_size + 1, shape, dtype=torch.int32)
    judge(gpu_target, attend, plain.block_sparse_attention, *qkv, index, **options)


def test_one_count_for_all_lists(target):
    *qkv, index = operands(300, 450, 128)
    counts = torch.full(index.shape[:3], 2, dtype=torch.int32)
    garbled = index.index_fill(-1, torch.tensor([2, 3]), -(2**31))
    expected = call(target, attend, *qkv, index, q2k_block_nums=counts)
    assert_same_bits(call(target, attend, *qkv, garbled, block_sparse_num=2), expected)


def test_refusals():
    q, k, v, index = operands(300, 450, 128, heads=(4, 3))
    with pytest.raises(castiron.Error, match="3 heads of 'k' must divide the 4"):
        ops.block_sparse_attention(q, k, v, index)
    with pytest.raises(castiron.Error, match=r"'q2k_block_index' must have shape \[2, 4, 5, any\]"):
        ops.block_sparse_attention(q, k[:, :2], v[:, :2], index, sparse_block_size=64)
