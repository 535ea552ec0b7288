"""castiron.ops.compress."""

import pytest
import torch

import castiron
import sparse_references as plain
from castiron import ops
from operator_support import call, int32, judge, prefix_sums, randn, results_and_gradients
from support import assert_same_bits, runnable

SHORT_PACKS = [[1023, 2048, 509], [3, 515, 1024, 129], [64, 0, 253, 3], [5, 6, 7]]
LONG_PACKS = [[127, 8192, 0, 129, 128, 3, 515, 1024]]


def operands(tokens, ratio, width, dtype=torch.bfloat16):
    kv, score = randn(tokens, width, dtype=dtype), randn(tokens, width, dtype=dtype, scale=1.5)
    return kv, score, randn(ratio, width, dtype=torch.float32, scale=0.25)


def judge_packs(target, ratio, coff, channels, dtype, packs):
    for lengths in packs:
        tensors = *operands(sum(lengths), ratio, coff * channels, dtype), prefix_sums(lengths)
        actual = judge(target, ops.compress, plain.compress, *tensors, coff=coff)
        if dtype == torch.bfloat16:
            expected = results_and_gradients(plain.compress, tensors, {"coff": coff})
            for ours, theirs in zip(actual[:3], expected, strict=False):
                assert (ours != theirs).sum() <= max(1, ours.numel() // 1000)
                assert (ours - theirs).abs().max() <= 1.6e-2
            torch.testing.assert_close(actual[3], expected[3], atol=1e-3, rtol=0)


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


@pytest.mark.parametrize("segments", [255, 300])
def test_many_segments_on_a_gpu(gpu_target, segments):
    """Up to 255, the kernel itself works out where their rows start."""
    judge_packs(gpu_target, 4, 2, 128, torch.bfloat16, [torch.randint(30, (segments,)).tolist()])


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
    arguments = target, ops.compress, plain.compress, *tensors, prefix_sums([4 * ratio])
    results = judge(*arguments, coff=coff)
    assert all(result.isnan().any() for result in results)
    assert_same_bits(judge(*arguments, coff=coff), results)


@pytest.mark.usefixtures("fresh_folder")
@pytest.mark.parametrize("segments", [3, 300])
def test_bad_prefix_sums_are_reported(default_target, segments):
    def pool(kv, score, ape, bounds):
        out = ops.compress(kv, score, ape, bounds, coff=2, total_comp=4)
        return out, torch.ops.castiron.compress_backward(out, kv, score, ape, bounds, 2)

    def arguments(bounds):
        return *tensors, int32(bounds + bounds[-1:] * (segments + 1 - len(bounds)))

    tensors = [tensor.detach() for tensor in operands(16, 4, 256)]
    runnable(default_target, pool, arguments([0, 16])).save("pool.iron")
    compiled = castiron.load("pool.iron", check_indices=True)
    for bounds in ([0, 2000], [0, 12, 8, 16], [-4000, 16]):
        with pytest.raises(castiron.Error, match="index out of range"):
            call(default_target, compiled, *arguments(bounds))


def test_refusals(cpu_target):
    tensors = operands(16, 4, 256)
    with pytest.raises(castiron.Error, match="'coff' must be one of 1, 2"):
        ops.compress(*tensors, int32([0, 16]), coff=3)
    with pytest.raises(castiron.Error, match="'total_comp' is negative"):
        ops.compress(*tensors, int32([0, 16]), coff=2, total_comp=-1)
    with pytest.raises(castiron.Error, match="at least `ratio` tokens"):
        ops.compress(*operands(3, 4, 256), int32([0, 3]), coff=2, total_comp=1)
