"""castiron.ops.compress."""

import pytest
import torch

import castiron
import sparse_references as plain
from castiron import ops
from operator_support import call, int32, judge, prefix_sums, randn

SHORT_PACKS = [[1023, 2048, 509], [3, 515, 1024, 129], [64, 0, 253, 3], [5, 6, 7]]
LONG_PACKS = [[127, 8192, 0, 129, 128, 3, 515, 1024]]


def operands(tokens, ratio, width, dtype=torch.bfloat16):
    kv, score = randn(tokens, width, dtype=dtype), randn(tokens, width, dtype=dtype, scale=1.5)
    return kv, score, randn(ratio, width, dtype=torch.float32, scale=0.25)


def judge_packs(target, ratio, coff, channels, dtype, packs):
    for lengths in packs:
        tensors = *operands(sum(lengths), ratio, coff * channels, dtype), prefix_sums(lengths)
        out, *_ = judge(target, ops.compress, plain.compress, *tensors, coff=coff)
        if dtype == torch.bfloat16:
            differing = (out != plain.compress(*tensors, coff=coff)).sum()
            assert differing <= max(1, out.numel() // 1000)


@pytest.mark.parametrize(
    ("ratio", "coff", "channels", "dtype", "packs"),
    [
        (4, 2, 128, torch.bfloat16, SHORT_PACKS),
        (128, 1, 128, torch.bfloat16, LONG_PACKS),
        (3, 2, 65, torch.float16, SHORT_PACKS),
    ],
)
def test_packs(target, ratio, coff, channels, dtype, packs):
    judge_packs(target, ratio, coff, channels, dtype, packs)


@pytest.mark.parametrize(
    ("ratio", "coff", "channels", "dtype"),
    [
        (4, 2, 512, torch.bfloat16),
        (128, 1, 512, torch.bfloat16),
        (128, 2, 128, torch.bfloat16),
        (2, 1, 256, torch.float16),
        (24, 1, 128, torch.bfloat16),
        (4, 1, 128, torch.float32),
    ],
)
def test_other_windows_on_a_gpu(gpu_target, ratio, coff, channels, dtype):
    judge_packs(gpu_target, ratio, coff, channels, dtype, LONG_PACKS)


@pytest.mark.parametrize(("ratio", "coff"), [(4, 2), (128, 1)])
def test_spare_rows_and_tokens(target, ratio, coff):
    """The first group of tokens spans segments, and some tokens lie beyond the last segment."""
    lengths = [ratio - 1, 3 * ratio + 1, 0, 2 * ratio]
    tensors = *operands(sum(lengths) + 77, ratio, coff * 128), prefix_sums(lengths)
    for rows in (9, 5, 2):
        _, grad_kv, grad_score, _ = judge(
            target, ops.compress, plain.compress, *tensors, coff=coff, total_comp=rows
        )
        for gradient in (grad_kv, grad_score):
            assert not gradient[: ratio - 1].any()
            assert not gradient[4 * ratio - 1].any()
            assert not gradient[sum(lengths) :].any()
            assert coff == 1 or not gradient[sum(lengths) - ratio :, :128].any()


def test_no_rows(target):
    out, *gradients = judge(
        target, ops.compress, plain.compress, *operands(5, 4, 256), prefix_sums([3, 2]), coff=2
    )
    assert out.shape == (0, 128)
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize(("ratio", "coff"), [(4, 2), (128, 1)])
def test_overflow_gives_nan_where_pytorch_does(target, ratio, coff):
    kv, score, ape = (tensor.detach() for tensor in operands(4 * ratio, ratio, coff * 128))
    score[ratio + 1, 5] = torch.finfo(torch.bfloat16).max
    ape[1, 5] = torch.finfo(torch.float32).max
    score[: 2 * ratio, 7] = -torch.inf
    tensors = [tensor.requires_grad_() for tensor in (kv, score, ape)]
    results = judge(target, ops.compress, plain.compress, *tensors, prefix_sums([4 * ratio]), coff=coff)
    assert all(result.isnan().any() for result in results)


def test_refusals(cpu_target):
    tensors = operands(16, 4, 256)
    for bounds in ([0, 20], [0, 12, 8, 16], [-4, 16]):
        with pytest.raises(castiron.Error, match="index out of range"):
            call(cpu_target, ops.compress, *tensors, int32(bounds), coff=2, total_comp=4)
    with pytest.raises(castiron.Error, match="'coff' must be one of 1, 2"):
        ops.compress(*tensors, int32([0, 16]), coff=3)
    with pytest.raises(castiron.Error, match="'total_comp' is negative"):
        ops.compress(*tensors, int32([0, 16]), coff=2, total_comp=-1)
    with pytest.raises(castiron.Error, match="at least `ratio` tokens"):
        ops.compress(*operands(3, 4, 256), int32([0, 3]), coff=2, total_comp=1)
