"""The block formats, bit for bit."""

from __future__ import annotations

from itertools import pairwise

import pytest
import torch
from torch import Tensor

import castiron
import expert_references as plain
from castiron import ops
from operator_support import calling, on_target
from support import Target, assert_same_bits


def awkward_matrix(rows: int, columns: int, dtype: torch.dtype) -> Tensor:
    """Rows of many sizes, with ties, signed zeros, and blocks whose scale is an exact power of two."""
    x = torch.randn(rows, columns) * torch.logspace(-4, 2, rows)[:, None]
    x[0] = 0.0
    x[1] = -0.0
    x[2, :32] = torch.linspace(-6, 1.75, 32)
    x[3, :32] = torch.arange(32) * 4 + 324.0
    x[4] *= 1e-36
    return x.to(dtype)


def assert_same_values(actual: Tensor, expected: Tensor) -> None:
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("format", plain.FORMATS)
def test_formats(default_target: Target, format: str) -> None:
    finite = awkward_matrix(40, 101, torch.float32)
    infinite, undefined = finite.clone(), finite.clone()
    infinite[7, 40], undefined[8, 3] = -torch.inf, torch.nan
    for x in (finite, finite * 1e35, finite[:2], infinite, undefined):
        expected = plain.quantize(x, format)
        with calling(default_target):
            actual = ops.quantize(on_target(default_target, x), format)
            values = actual.dequantize()
        assert actual.shape == x.shape
        assert_same_bits((actual.data, actual.scales), (expected.packed(), expected.scales))
        assert_same_values(values, expected.unscaled * expected.global_scale)


@pytest.mark.parametrize(
    ("format", "shape", "dim"),
    [("mxfp8", (3, 130, 160), -1), ("nvfp4", (75, 200), 0), ("mxfp4", (2, 70, 9), 1)],
)
def test_swizzled_scales(default_target: Target, format: str, shape: tuple[int, ...], dim: int) -> None:
    x = torch.randn(shape, dtype=torch.bfloat16)
    expected = plain.quantize(x.movedim(dim, -1), format)
    with calling(default_target):
        actual = ops.quantize(on_target(default_target, x), format, dim, swizzle=True)
        values = actual.dequantize()
    matrices = expected.scales.contiguous().view(-1, *expected.scales.shape[-2:])
    assert_same_bits(
        actual.scales.view(torch.uint8).flatten(), torch.cat([plain.swizzle(m) for m in matrices])
    )
    assert_same_bits(actual.data, expected.packed().movedim(-1, dim))
    assert_same_values(values, (expected.unscaled * expected.global_scale).movedim(-1, dim).bfloat16())


def test_each_group_has_its_own_blocks_and_tiles(default_target: Target) -> None:
    x, ends = torch.randn(140, 500, dtype=torch.bfloat16), [33, 33, 200, 456]
    x[:, ends[-1] :] = torch.nan
    groups = [plain.quantize(x[:, start:end], "mxfp8") for start, end in pairwise([0, *ends]) if end > start]
    with calling(default_target):
        matrix, offsets = on_target(default_target, (x, torch.tensor(ends)))
        actual = ops.quantize(matrix, "mxfp8", swizzle=True, offsets=offsets)
        values = actual.dequantize(torch.float32)
    scales = torch.cat([plain.swizzle(group.scales) for group in groups])
    assert_same_bits(actual.scales.flatten()[: len(scales)], scales)
    assert not actual.scales.flatten()[len(scales) :].any()
    assert_same_values(values, torch.cat([*(group.unscaled for group in groups), torch.zeros(140, 44)], 1))


def test_a_transposed_tensor_is_not_moved(cpu_target: Target) -> None:
    x = awkward_matrix(40, 101, torch.float32)
    straight, transposed = ops.quantize(x, "mxfp4"), ops.quantize(x.T, "mxfp4", dim=0)
    assert transposed.data.T.is_contiguous()
    assert_same_bits(transposed.dequantize().T, straight.dequantize())


def test_pytorchs_narrow_dtypes_are_taken(cpu_target: Target) -> None:
    ours = ops.quantize(awkward_matrix(40, 101, torch.float32), "mxfp4")
    data, scales = ours.data.view(torch.float4_e2m1fn_x2), ours.scales.view(torch.float8_e8m0fnu)
    theirs = ops.QuantizedTensor(data, scales, "mxfp4", is_padded=True)
    assert_same_bits(theirs.dequantize(torch.float32), ours.dequantize())


def test_errors_name_the_argument() -> None:
    x, bytes_ = torch.zeros(4, 64), torch.zeros(4, 32, dtype=torch.uint8)
    for attempt, message in [
        (lambda: ops.quantize(x, "int4"), "'format' must be one of"),
        (lambda: ops.quantize(x, "mxfp8", dim=2), "'dim' is 2"),
        (lambda: ops.quantize(x.long(), "mxfp8"), "'x' must have dtype"),
        (lambda: ops.quantize(x[0], "mxfp8", offsets=torch.tensor([3])), "'offsets' needs a matrix"),
        (ops.QuantizedTensor(bytes_, bytes_, "mxfp4").dequantize, r"'data.scales' must have shape \[4, 2\]"),
        (ops.QuantizedTensor(bytes_, bytes_[:, :4], "nvfp4").dequantize, "'data.scales' must have dtype"),
    ]:
        with pytest.raises(castiron.Error, match=message):
            attempt()
