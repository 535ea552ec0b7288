"""castiron.ops.sparse_attention and indexer_target."""

import pytest
import torch

import castiron
import sparse_references as plain
from castiron import ops
from operator_support import call, calling, judge, on_target, randn, results_and_gradients


def attend(q, kv, topk_idxs, attn_sink=None, topk_length=None):
    options = {"attn_sink": attn_sink, "topk_length": topk_length}
    return ops.sparse_attention(q, kv, topk_idxs, **options, return_lse=True, return_max_logits=True)


def operands(queries=23, keys=90, heads=8, width=512, slots=70, dtype=torch.bfloat16):
    """With indices that repeat or are out of range, lengths to clamp, and rows that are empty either way."""
    indices = torch.randint(-8, keys + 8, (queries, slots), dtype=torch.int32)
    indices[1] = -1
    indices[2, 1:] = 2**31 - 1
    indices[3] = 5
    indices[4, : slots - 3] = -(2**31)
    lengths = torch.randint(slots // 2, slots + 20, (queries,), dtype=torch.int32)
    lengths[4:7] = torch.tensor([slots, 0, -3])
    q, kv = randn(queries, heads, width, dtype=dtype), randn(keys, width, dtype=dtype)
    return q, kv, indices, randn(heads, dtype=torch.float32, scale=3), lengths


def test_sinks_lengths_and_invalid_indices(target):
    out, lse, max_logits, grad_q, *_ = judge(target, attend, plain.sparse_attention, *operands())
    for row in (1, 5, 6):
        assert not out[row].any()
        assert not grad_q[row].any()
        assert lse[row].isposinf().all()
        assert max_logits[row].isneginf().all()


def test_keys_wider_than_values(target):
    judge(target, attend, plain.sparse_attention, *operands(width=576, dtype=torch.float16)[:3])


@pytest.mark.parametrize(
    ("queries", "heads", "width", "slots"),
    [
        (701, 64, 512, 640),
        (301, 128, 512, 1152),
        (140, 128, 576, 2048),
        (301, 130, 384, 150),
        (301, 20, 192, 100),
        (301, 20, 96, 33),
    ],
)
def test_model_shapes_on_a_gpu(gpu_target, queries, heads, width, slots):
    judge(gpu_target, attend, plain.sparse_attention, *operands(queries, 700, heads, width, slots))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_keys_that_all_queries_share_on_a_gpu(gpu_target, dtype):
    """Each slot's term of the gradient is rounded, and 8,192 of them are summed for a key."""
    q, kv, *_ = operands(8192, 160, heads=16, width=128, dtype=dtype)
    indices = torch.rand(len(q), len(kv)).argsort(-1).int()
    arguments = q, kv, indices
    judge(gpu_target, attend, plain.sparse_attention, *arguments)

    # PyTorch sums in the half type, and so is no measure here.
    def grad_kv(function, widen):
        return results_and_gradients(function, on_target(gpu_target, arguments, widen), {})[-1].double()

    with calling(gpu_target):
        actual = grad_kv(attend, widen=False)
    exact = grad_kv(plain.sparse_attention, widen=True)
    assert (actual - exact).norm() < torch.finfo(dtype).eps * exact.norm()


@pytest.mark.parametrize("keys", [40000, 150000])
def test_many_keys_on_a_gpu(gpu_target, keys):
    """The inverse index counts these in several windows, and in global memory."""
    q, kv, indices, *others = operands(600, keys, heads=20, width=96, slots=300)
    indices[:, ::3] = indices[0, ::3]
    judge(gpu_target, attend, plain.sparse_attention, q, kv, indices, *others)


def test_what_is_left_out_may_be_nan(target):
    q, kv, indices, sinks, lengths = operands()
    indices[indices == 0] = 1
    indices[5] = 0  # beyond its length
    with torch.no_grad():
        kv[0] = torch.nan
    *_, grad_kv, grad_sinks = judge(target, attend, plain.sparse_attention, q, kv, indices, sinks, lengths)
    assert not grad_kv[0].any()
    assert grad_sinks.isfinite().all()


def test_large_scores_and_sinks(target):
    q, kv, indices, sinks, lengths = operands()
    with torch.no_grad():
        q *= 8
        sinks[:3] = torch.tensor([-torch.inf, -1e4, 30])
    judge(target, attend, plain.sparse_attention, q, kv, indices, sinks, lengths)


def test_scores_that_are_all_very_low(target):
    """Then a head or slot that only pads a tile, whose score is 0, would have an infinite weight."""
    q, kv, indices, *_ = operands()
    with torch.no_grad():
        q[..., 0], kv[:, 0] = -64, 64
    judge(target, attend, plain.sparse_attention, q, kv, indices)


@pytest.mark.parametrize(("heads", "width"), [(8, 512), (40, 576)])
def test_indexer_lse_and_target(target, heads, width):
    def both(q, kv, indices, lengths):
        _, lse, of_first = ops.sparse_attention(
            q, kv, indices, topk_length=lengths, return_lse=True, indexer_topk=40
        )
        return of_first, ops.indexer_target(q, kv, indices, lse, topk_length=lengths)

    def plain_both(q, kv, indices, lengths):
        of_first = plain.sparse_attention(q, kv, indices[:, :40], None, lengths)[1]
        return of_first, plain.indexer_target(q, kv, indices, lengths)

    q, kv, indices, _, lengths = operands(heads=heads, width=width, slots=300)
    judge(target, both, plain_both, q.detach(), kv.detach(), indices, lengths)


def test_float64_gradients_match_finite_differences(cpu_target):
    indices = torch.tensor([[1, -1, 4, 1], [0, 2, 9, 3]])

    def with_lse(q, kv, sinks):
        return ops.sparse_attention(q, kv, indices, attn_sink=sinks, value_dim=3, return_lse=True)

    inputs = [randn(*shape, dtype=torch.float64) for shape in ((2, 2, 5), (5, 5), (2,))]
    assert torch.autograd.gradcheck(with_lse, inputs)


def test_no_keys_at_all(target):
    q, kv, indices, *_ = operands()
    out, lse, _ = call(target, attend, q, kv[:0], indices)
    assert not out.any()
    assert lse.isposinf().all()


def test_refusals():
    q, kv, indices, *_ = operands()
    with pytest.raises(castiron.Error, match="'topk_idxs' must have dtype"):
        ops.sparse_attention(q, kv, indices.float())
    with pytest.raises(castiron.Error, match="'value_dim' must be 1 to 512"):
        ops.sparse_attention(q, kv, indices, value_dim=576)
