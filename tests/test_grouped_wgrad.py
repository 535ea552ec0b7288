"""grouped_wgrad, in each of its modes."""

from __future__ import annotations

import dataclasses
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import pytest
import torch
from torch import Tensor

import castiron
import expert_references as plain
from castiron import ops
from operator_support import call, calling, judge, on_target
from support import Target, assert_same_bits

ENDS = (0, 130, 131, 131, 195, 400)
M, N = 136, 264


def small_integers(tokens: int = 411) -> tuple[Tensor, Tensor, Tensor]:
    """Every format holds these exactly, and so does float32 their sums."""
    a, b = (torch.randint(-1, 2, (tokens, width)).bfloat16() for width in (M, N))
    return a.T, b, torch.tensor(ENDS, dtype=torch.int32).clamp(max=tokens)


def exact(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    return plain.grouped_wgrad(a.double(), b.double(), offsets).cpu()


@pytest.mark.parametrize("layout", ["tokens-outermost", "tokens-innermost"])
def test_either_axis_may_be_contiguous(target: Target, layout: str) -> None:
    a, b = torch.randn(411, M).half().T, torch.randn(411, N).half()
    a[:, ENDS[-1] :] = b[ENDS[-1] :] = torch.nan
    if layout == "tokens-innermost":
        a, b = a.contiguous(), b.T.contiguous().T
    judge(target, ops.grouped_wgrad, plain.grouped_wgrad, a, b, torch.tensor(ENDS))


@pytest.mark.parametrize(
    ("format", "swizzle", "in_groups"),
    [("mxfp8", False, False), ("mxfp8_e5m2", True, False), ("mxfp4", False, True), ("nvfp4", True, True)],
)
def test_block_formats(target: Target, format: str, swizzle: bool, in_groups: bool) -> None:
    a, b, offsets = on_target(target, (torch.randn(411, M).T, torch.randn(411, N), torch.tensor(ENDS)))
    options: dict[str, Any] = {"swizzle": swizzle, "offsets": offsets if in_groups else None}
    with calling(target):
        a, b = ops.quantize(a, format, dim=1, **options), ops.quantize(b, format, dim=0, **options)
        actual = ops.grouped_wgrad(a, b, offsets)
    expected = exact(a.dequantize(), b.dequantize(), offsets)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("format", plain.FORMATS)
@pytest.mark.parametrize(("in_groups", "m", "n"), [(True, 1000, 1544), (False, 1024, 1536), (False, 7, 131)])
def test_the_kernel_expands_as_dequantize_does(
    hopper: Target, format: str, in_groups: bool, m: int, n: int
) -> None:
    """Each block has several tiles, groups start at odd tokens, and one element is NaN."""
    ends = torch.tensor([1, 1, 700, 1501, 1502, 2900])
    a, b, offsets = on_target(hopper, (torch.randn(3001, m).T, torch.randn(3001, n), ends))
    a, b = (
        ops.quantize(x, format, dim, offsets=offsets if in_groups else None) for x, dim in ((a, 1), (b, 0))
    )
    if format == "mxfp8":
        b.data.view(torch.uint8)[700, 5] = 0x7F
    with calling(hopper):
        actual = ops.grouped_wgrad(a, b, offsets)
    expected = exact(a.dequantize(), b.dequantize(), offsets)
    torch.testing.assert_close(actual.cpu().double(), expected, rtol=1e-5, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4"])
def test_scales_of_nan_and_missing_ones_harm_only_their_experts(default_target: Target, format: str) -> None:
    a, b, offsets = on_target(default_target, small_integers())
    b[ENDS[1], 5] = torch.nan  # the only token of expert 2
    with calling(default_target):
        a, b = (
            ops.quantize(a, format, dim=1, offsets=offsets),
            ops.quantize(b, format, dim=0, offsets=offsets),
        )
        b = dataclasses.replace(b, scales=b.scales[:13])  # the last expert's end at 15
        actual = ops.grouped_wgrad(a, b, offsets).cpu()
    expected = exact(a.dequantize(), b.dequantize(), offsets)
    assert expected.isnan().sum((1, 2)).tolist() == [0, 0, M, 0, 0, M * N]
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=0, equal_nan=True)


def test_outputs(target: Target) -> None:
    a, b, offsets = on_target(target, small_integers())
    expected = exact(a, b, offsets).float()
    factors = 2.0 ** torch.arange(len(ENDS), device=a.device)
    dense = torch.full(expected.shape, torch.nan, device=a.device)
    discrete = [torch.ones(M, N, device=a.device) for _ in ENDS]
    with calling(target):
        assert ops.grouped_wgrad(a, b, offsets, out=dense) is dense
        assert torch.equal(dense.cpu(), expected)
        scales = {"global_scale_a": factors, "global_scale_b": factors[1]}
        ops.grouped_wgrad(a, b, offsets, out=dense, accumulate=True, **scales)
        ops.grouped_wgrad(a, b, offsets, out=discrete, accumulate=True)
    assert torch.equal(dense.cpu(), expected * (1 + 2 * factors.cpu()[:, None, None]))
    assert torch.equal(torch.stack(discrete).cpu(), expected + 1)


def as_ragged(matrix: Tensor, ends: list[int]) -> Tensor:
    bounds = [0, *ends, matrix.shape[1]]
    return torch.cat([matrix[:, start:end].flatten() for start, end in pairwise(bounds)]).view(matrix.shape)


def test_ragged_order(target: Target) -> None:
    a, b, offsets = small_integers()
    ragged = as_ragged(a, list(ENDS)), as_ragged(b.T, list(ENDS)).T
    actual = call(target, ops.grouped_wgrad, *ragged, offsets, input_order="tensor_ragged")
    assert torch.equal(actual.double(), exact(a, b, offsets))


def test_cudnns_layout(target: Target) -> None:
    """Ragged 4-bit operands, and each expert's scales swizzled alone with no room to spare."""
    a, b, _ = small_integers(512)
    ends = [256, 256, 384]

    def operand(x: Tensor) -> ops.QuantizedTensor:
        blocks = plain.quantize(x * 2 ** torch.randint(3, (len(x), 1)), "mxfp4")
        x.copy_(blocks.unscaled)
        scales = [plain.swizzle(blocks.scales[:, s // 32 : e // 32]) for s, e in pairwise([0, *ends, 512])]
        parts = as_ragged(blocks.packed(), [end // 2 for end in ends]), torch.cat(scales), torch.tensor(ends)
        data, scales, offsets = on_target(target, parts)
        return ops.QuantizedTensor(data, scales, "mxfp4", swizzled=True, offsets=offsets)

    left, right = operand(a), operand(b.T).mT
    with calling(target):
        actual = ops.grouped_wgrad(
            left, right, left.offsets, input_order="tensor_ragged", out_dtype=torch.float32
        )
    assert torch.equal(actual.cpu().double(), exact(a, b, torch.tensor(ends)))


def test_token_counts_change_without_compiling(target: Target) -> None:
    call(target, ops.grouped_wgrad, *small_integers())
    with patch("castiron._native.compile", side_effect=AssertionError):
        for tokens in (2, 64, 300, 1000):
            arguments = small_integers(tokens)
            assert torch.equal(call(target, ops.grouped_wgrad, *arguments).double(), exact(*arguments))
    assert not call(target, ops.grouped_wgrad, *small_integers(0)).any()


def test_bad_offsets_are_clamped(target: Target) -> None:
    a, b, _ = small_integers()
    bad, good = torch.tensor(
        [[-7, 300, 100, 350, 2**31 - 1, 0], [0, 300, 300, 350, 411, 411]], dtype=torch.int32
    )
    assert_same_bits(call(target, ops.grouped_wgrad, a, b, bad), call(target, ops.grouped_wgrad, a, b, good))


def test_errors_name_the_argument() -> None:
    a, b, offsets = torch.zeros(8, 64), torch.zeros(64, 4), torch.tensor([3, 64])
    bytes_ = torch.zeros(8, 32, dtype=torch.uint8)
    mxfp4 = ops.QuantizedTensor(bytes_, bytes_[:, :2], "mxfp4")
    for arguments, options, message in [
        ((a, b[1:]), {}, r"'b' must have shape \[64, any\]"),
        ((a, b.half()), {}, "'b' must have dtype torch.float32"),
        ((mxfp4, b), {}, "'b' must have the format of 'a', mxfp4, but has torch.float32"),
        ((mxfp4, dataclasses.replace(mxfp4, format="nvfp4").mT), {}, "mxfp4, but has nvfp4"),
        ((mxfp4, mxfp4), {}, "'b' must be quantised along its tokens"),
        ((a, b), {"accumulate": True}, "'accumulate' needs an 'out'"),
        ((a, b), {"out": torch.zeros(2, 4, 8)}, r"'out' must have shape \[2, 8, 4\]"),
        ((a, b), {"out": [torch.zeros(8, 4)]}, "'out' must have a matrix for each of 2 experts"),
        ((a, b), {"global_scale_a": torch.ones(3)}, r"'global_scale_a' must have shape \[2\]"),
        ((a, b), {"input_order": "ragged"}, "'input_order' must be one of"),
    ]:
        with pytest.raises(castiron.Error, match=message):
            ops.grouped_wgrad(*arguments, offsets, **options)
