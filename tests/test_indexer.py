"""The lightning indexer: its scores, selection and loss."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

import castiron
import sparse_references as plain
from castiron import ops
from operator_support import call, int32, judge, prefix_sums, randn
from support import assert_same_bits


def operands(batch, queries, keys, heads=16, width=128, dtype=torch.bfloat16):
    q, k = randn(batch, queries, heads, width, dtype=dtype), randn(batch, keys, 1, width, dtype=dtype)
    return q, k, randn(batch, queries, heads, dtype=dtype, scale=(heads * width) ** -0.5)


def test_scores(target):
    """The offsets make one segment see nothing at first, and another all of its keys."""
    for queries, keys in ((37, 150), (9, 1)):
        options = {"ratio": 4, "q_causal_offsets": int32([0, 300, 10**6]), "sm_scale": 0.5}
        tensors = operands(3, queries, keys)
        scores, *_ = judge(target, ops.indexer_scores, plain.indexer_scores, *tensors, **options)
        exact = plain.indexer_scores(*(tensor.detach().double() for tensor in tensors), **options)
        torch.testing.assert_close(scores, exact.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("heads", "width", "dtype"),
    [(64, 128, torch.bfloat16), (32, 128, torch.float16), (8, 64, torch.bfloat16), (100, 96, torch.bfloat16)],
)
def test_scores_of_other_shapes_on_a_gpu(gpu_target, heads, width, dtype):
    for batch, queries, keys in ((2, 131, 5001), (5, 1, 9000)):
        tensors = [tensor.detach() for tensor in operands(batch, queries, keys, heads, width, dtype)]
        offsets = torch.linspace(keys - 70, 20, batch).int()
        judge(gpu_target, ops.indexer_scores, plain.indexer_scores, *tensors, q_causal_offsets=offsets)


def test_packed_float8_scores(target):
    cu_q, cu_k, offsets = prefix_sums([5, 0, 18, 3]), prefix_sums([70, 9, 131, 0]), int32([100, 0, 7, 50])
    q, k, w = (tensor.detach()[0] for tensor in operands(1, 28, 210))
    q, k = q.to(torch.float8_e4m3fn), k.to(torch.float8_e4m3fn)
    q_scale, k_scale = torch.rand(28, 16) + 0.5, torch.rand(210, 1) + 0.5
    packing = {"cu_seqlens_q": cu_q, "cu_seqlens_k": cu_k, "q_causal_offsets": offsets}
    scores = call(target, ops.indexer_scores, q, k, w, ratio=2, q_scale=q_scale, k_scale=k_scale, **packing)

    expected = torch.full((28, 131), -torch.inf)  # the last two queries are in no segment
    q, k = q.float() * q_scale[..., None], k.float() * k_scale[..., None]
    for (first, end), keys, offset in zip(
        pairwise(cu_q), k.tensor_split(cu_k[1:-1].tolist()), offsets, strict=True
    ):
        segment = q[None, first:end], keys[None], w[None, first:end]
        expected[first:end, : len(keys)] = plain.indexer_scores(
            *segment, ratio=2, q_causal_offsets=offset[None]
        )[0]
    torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("queries", [40, 1201], ids=["all at once", "through a workspace"])
def test_selection_is_the_top_k_of_the_scores(target, queries):
    tensors = [tensor.detach() for tensor in operands(3, queries, 150)]
    options = {"ratio": 4, "q_causal_offsets": int32([0, 300, 10**6]), "sm_scale": 0.5}
    indices, values = call(target, ops.indexer_select, *tensors, 33, **options)
    scores = call(target, ops.indexer_scores, *tensors, **options).flatten(0, 1)
    expected = plain.indexer_top_k(scores, scores.isfinite().sum(-1), 33)
    assert_same_bits((indices.flatten(0, 1), values.flatten(0, 1)), expected)


def test_selection_among_many_keys_on_a_gpu(gpu_target):
    tensors = [tensor.detach() for tensor in operands(1, 1500, 20000, heads=64)]
    options = {"q_causal_offsets": int32([18000])}
    indices, values = call(gpu_target, ops.indexer_select, *tensors, 2048, **options)
    scores = call(gpu_target, ops.indexer_scores, *tensors, **options)[0, ::37]
    expected = plain.indexer_top_k(scores, scores.isfinite().sum(-1), 2048)
    assert_same_bits((indices[0, ::37], values[0, ::37]), expected)


def loss_operands(batch=2, queries=30, keys=50, slots=24):
    """Some indices are negative, and some would land in the next batch. Some rows are empty."""
    indices = torch.randint(-5, keys + 10, (batch, queries, slots), dtype=torch.int32)
    indices[0, 3] = -1
    return *operands(batch, queries, keys), indices, torch.randn(batch, queries, slots).softmax(-1)


def test_loss(target):
    lengths = torch.randint(-1, 30, (2, 30), dtype=torch.int32)
    options = {"topk_length": lengths, "sm_scale": 0.7, "loss_coeff": 3.0}
    judge(target, ops.indexer_loss, plain.indexer_loss, *loss_operands(), **options)


@pytest.mark.parametrize(
    ("heads", "width", "dtype"),
    [(64, 128, torch.bfloat16), (70, 64, torch.float16), (16, 32, torch.bfloat16)],
)
def test_gradients_of_model_shapes_on_a_gpu(gpu_target, heads, width, dtype):
    *_, indices, slot_target = loss_operands(2, 300, 900, slots=512)
    tensors = operands(2, 300, 900, heads, width, dtype)
    judge(gpu_target, ops.indexer_loss, plain.indexer_loss, *tensors, indices, slot_target, loss_coeff=600.0)
    judge(gpu_target, ops.indexer_scores, plain.indexer_scores, *tensors, q_causal_offsets=int32([0, 700]))


def test_packed_loss_with_global_indices(target):
    def packed(q, k, w, indices, slot_target):
        first_keys = torch.arange(2, device=q.device).view(2, 1, 1) * 50
        indices = ops.global_indices(indices.masked_fill(indices >= 50, -1), first_keys)
        tensors = (tensor.flatten(0, 1) for tensor in (q, k, w, indices, slot_target))
        cu_q, cu_k = (prefix_sums([length] * 2).to(q.device) for length in (30, 50))
        return ops.indexer_loss(*tensors, topk_indices_global=True, cu_seqlens_q=cu_q, cu_seqlens_k=cu_k)

    judge(target, packed, plain.indexer_loss, *loss_operands())


def test_refusals():
    q, k, w = operands(1, 8, 8)
    with pytest.raises(castiron.Error, match="'k' must have shape"):
        ops.indexer_scores(q, F.pad(k, (0, 8)), w)
    with pytest.raises(castiron.Error, match="'ratio' must be positive"):
        ops.indexer_scores(q, k, w, ratio=0)
    with pytest.raises(castiron.Error, match="needs both"):
        ops.indexer_scores(q[0], k[0], w[0], cu_seqlens_q=int32([0, 8]))
