"""Block-scaled tensors: MXFP8, MXFP4 and NVFP4."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from castiron.ops._checks import FLOATS, INDICES, require, require_choice, require_tensor
from castiron.ops._dispatch import Axis, Dynamic, define_operator

TYPICAL_LENGTH = 8192
_SWIZZLED_ROWS = 128
_SWIZZLED_COLUMNS = 4


@dataclass(frozen=True)
class Format:
    data_dtype: torch.dtype
    scale_dtype: torch.dtype
    block: int
    elements_in_byte: int


FORMATS = {
    "mxfp8": Format(torch.float8_e4m3fn, torch.uint8, 32, 1),
    "mxfp8_e5m2": Format(torch.float8_e5m2, torch.uint8, 32, 1),
    "mxfp4": Format(torch.uint8, torch.uint8, 32, 2),
    "nvfp4": Format(torch.uint8, torch.float8_e4m3fn, 16, 2),
}


@dataclass(frozen=True)
class QuantizedTensor:
    """Each value is an element of `data`, times its block's scale, times `global_scale` if there is one.

    Attributes:
        data: float8, or uint8 with two 4-bit elements to a byte along `dim`.
        scales: Plain ones have the tensor's shape, with one for each block along `dim`.
        format: "mxfp8", "mxfp8_e5m2", "mxfp4" or "nvfp4".
        global_scale: A float32 scalar, or one for each matrix of a stack.
        swizzled: The scales are in the tiled order that tensor cores read.
        offsets: The ends of groups along `dim`, at each of which the blocks start afresh.
        dtype: What `dequantize` gives by default.
        is_padded: The last 4-bit element along `dim` only fills its byte.
    """

    data: Tensor
    scales: Tensor
    format: str
    dim: int = -1
    global_scale: Tensor | None = None
    swizzled: bool = False
    offsets: Tensor | None = None
    dtype: torch.dtype = torch.bfloat16
    is_padded: bool = False

    @property
    def axis(self) -> int:
        return _axis_of(self.data, self.dim)

    @property
    def shape(self) -> torch.Size:
        shape = _unpacked_shape(self.data.shape, self.format, self.axis)
        shape[self.axis] -= self.is_padded
        return torch.Size(shape)

    @property
    def mT(self) -> QuantizedTensor:
        """With the last two axes swapped, one of which must be `dim`. Nothing is copied."""
        from_end = self.axis - self.data.dim()
        require(self.data.dim() > 1 and from_end >= -2, lambda: "'dim' must be one of the last two axes.")
        scales = self.scales if self.swizzled else self.scales.mT
        return dataclasses.replace(self, data=self.data.mT, scales=scales, dim=-3 - from_end)

    def dequantize(self, dtype: torch.dtype | None = None) -> Tensor:
        """Multiplies in float32, and rounds once."""
        if _is_transposed(self.data, self.axis):
            return self.mT.dequantize(dtype).mT
        data, scales = self.operands()
        factor = self.global_scale
        if factor is not None and factor.dim() == 1:
            factor = factor.detach().reshape(-1, *[1] * (data.dim() - 1))
        arguments = (self.format, self.axis, self.swizzled, dtype or self.dtype)
        x: Tensor = dequantize_op(data, scales, factor, self.offsets, *arguments)
        return x.narrow(self.axis, 0, self.shape[self.axis]) if self.is_padded else x

    def operands(self) -> tuple[Tensor, Tensor]:
        """The data and the scales as the operators take them."""
        data, scales = self.data, self.scales
        data = data.view(torch.uint8) if data.dtype == torch.float4_e2m1fn_x2 else data
        scales = scales.view(torch.uint8) if scales.dtype == torch.float8_e8m0fnu else scales
        return data, scales.reshape(-1) if self.swizzled else scales


def quantize(
    x: Tensor, format: str, dim: int = -1, *, swizzle: bool = False, offsets: Tensor | None = None
) -> QuantizedTensor:
    """Quantises `x` in blocks along `dim`, which may have any length. The result has no gradient.

    Args:
        format: "mxfp8", "mxfp8_e5m2", "mxfp4" or "nvfp4".
        swizzle: Stores the scales in the tiled order that tensor cores read.
        offsets: For a matrix, the ends of groups along `dim`. Each group then has blocks and swizzled tiles
            of its own, and whatever follows the last becomes zero.
    """
    axis = _axis_of(x, dim)
    if _is_transposed(x, axis):
        return quantize(x.mT, format, x.dim() - 3 - axis, swizzle=swizzle, offsets=offsets).mT
    data, scales, global_scale = quantize_op(x.detach(), offsets, format, axis, swizzle)
    groups = 0 if offsets is None else offsets.shape[0]
    return QuantizedTensor(
        data,
        scales.view(_scales_shape(x.shape, format, axis, swizzle, groups)),
        format,
        axis,
        global_scale if format == "nvfp4" else None,
        swizzle,
        offsets,
        x.dtype,
        is_padded=bool(x.shape[axis] % FORMATS[format].elements_in_byte),
    )


def check_quantized(
    name: str, data: Tensor, scales: Tensor, offsets: Tensor | None, format: str, axis: int, swizzled: bool
) -> None:
    require_choice("format", format, FORMATS)
    require_tensor(name, data, dtypes=(FORMATS[format].data_dtype,))
    require_tensor(f"{name}.scales", scales, dtypes=(FORMATS[format].scale_dtype,))
    _check_offsets(data, offsets)
    least = stored_scales_shape(data.shape, format, axis, swizzled)
    if offsets is not None:  # there are then more, by an amount that depends on the offsets
        growing = 0 if swizzled else axis
        least[growing] = torch.sym_max(least[growing], scales.shape[growing] if scales.dim() > growing else 0)
    require_tensor(f"{name}.scales", scales, shape=least)


def stored_scales_shape(data_shape: Sequence[int], format: str, axis: int, swizzled: bool) -> list[int]:
    """As the operators take them, without groups."""
    shape = _scales_shape(_unpacked_shape(data_shape, format, axis), format, axis, swizzled)
    return [math.prod(shape)] if swizzled else shape


def axis_of_scales(
    name: str, data: Tensor, dynamic_axis: int, format: str, axis: int, swizzled: bool
) -> Dynamic:
    """The dynamic axis of the scales `name`, where `data` has one of the typical length."""
    typical_data = [TYPICAL_LENGTH if i == dynamic_axis else size for i, size in enumerate(data.shape)]
    position = 0 if swizzled else dynamic_axis
    return {
        name: {position: Axis(name, stored_scales_shape(typical_data, format, axis, swizzled)[position] or 1)}
    }


def _axis_of(x: Tensor, dim: int) -> int:
    require(-x.dim() <= dim < x.dim(), lambda: f"'dim' is {dim}, but the tensor has {x.dim()} axes.")
    return dim % x.dim()


def _is_transposed(x: Tensor, axis: int) -> bool:
    """Such a tensor is worked on as it lies in memory."""
    return x.dim() > 1 and axis >= x.dim() - 2 and not x.is_contiguous() and x.mT.is_contiguous()


def _ceil_div(size: int, part: int) -> int:
    return (size + part - 1) // part


def _unpacked_shape(data_shape: Sequence[int], format: str, axis: int) -> list[int]:
    require_choice("format", format, FORMATS)
    shape = list(data_shape)
    shape[axis] *= FORMATS[format].elements_in_byte
    return shape


def _scales_shape(shape: Sequence[int], format: str, axis: int, swizzled: bool, groups: int = 0) -> list[int]:
    together = _SWIZZLED_COLUMNS if swizzled else 1
    slots = (_ceil_div(shape[axis], FORMATS[format].block * together) + groups) * together
    if not swizzled:
        return [*shape[:axis], slots, *shape[axis + 1 :]]
    *matrices, rows = [*shape[:axis], *shape[axis + 1 :]] or [1]
    return [*matrices, _ceil_div(rows, _SWIZZLED_ROWS) * _SWIZZLED_ROWS, slots]


def _check_offsets(x: Tensor, offsets: Tensor | None) -> None:
    require_tensor("offsets", offsets, shape=[None], dtypes=INDICES)
    if offsets is not None:
        require(x.dim() == 2, lambda: f"'offsets' needs a matrix, but the tensor has {x.dim()} axes.")
        require(offsets.shape[0] > 0, lambda: "'offsets' must have at least one group.")


@define_operator("quantize", dynamic={"x": {0: Axis("length", TYPICAL_LENGTH)}})
def quantize_op(
    x: Tensor, offsets: Tensor | None, format: str, dim: int, swizzled: bool
) -> tuple[Tensor, Tensor, Tensor]:
    require_choice("format", format, FORMATS)
    require_tensor("x", x, dtypes=FLOATS[:3])
    _check_offsets(x, offsets)
    data = list(x.shape)
    data[dim] = _ceil_div(data[dim], FORMATS[format].elements_in_byte)
    scales = _scales_shape(x.shape, format, dim, swizzled, 0 if offsets is None else offsets.shape[0])
    return (
        x.new_empty(data, dtype=FORMATS[format].data_dtype),
        x.new_empty([math.prod(scales)] if swizzled else scales, dtype=FORMATS[format].scale_dtype),
        x.new_empty((), dtype=torch.float32),
    )


def _dequantize_axes(
    data: Tensor,
    scales: Tensor,
    global_scale: Tensor | None,
    offsets: Tensor | None,
    format: str,
    dim: int,
    swizzled: bool,
    dtype: torch.dtype,
) -> Dynamic:
    if global_scale is not None and global_scale.dim() > 0:
        return {}
    return {
        "data": {0: Axis("length", TYPICAL_LENGTH)},
        **axis_of_scales("scales", data, 0, format, dim, swizzled),
    }


@define_operator("dequantize", dynamic=_dequantize_axes)
def dequantize_op(
    data: Tensor,
    scales: Tensor,
    global_scale: Tensor | None,
    offsets: Tensor | None,
    format: str,
    dim: int,
    swizzled: bool,
    dtype: torch.dtype,
) -> Tensor:
    check_quantized("data", data, scales, offsets, format, dim, swizzled)
    require_choice("dtype", dtype, FLOATS)
    is_scalar = global_scale is None or global_scale.dim() == 0 or data.dim() != 3
    shape = [] if is_scalar else [data.shape[0], 1, 1]
    require_tensor("global_scale", global_scale, shape=shape, dtypes=(torch.float32,))
    return data.new_empty(_unpacked_shape(data.shape, format, dim), dtype=dtype)
