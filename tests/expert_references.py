"""The experts' operators and the block formats in plain PyTorch, written from their definitions."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

E2M1_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
FLOAT8 = {"mxfp8": torch.float8_e4m3fn, "mxfp8_e5m2": torch.float8_e5m2}
FORMATS = (*FLOAT8, "mxfp4", "nvfp4")


@dataclass
class Blocks:
    """A tensor quantised along its last axis."""

    elements: Tensor  # float8, or one E2M1 code in each uint8
    scales: Tensor
    global_scale: Tensor
    unscaled: Tensor  # elements times block scales, in float32

    def packed(self) -> Tensor:
        if self.elements.dtype != torch.uint8:
            return self.elements
        even = pad(self.elements, (0, self.elements.shape[-1] % 2))
        return even[..., 0::2] | even[..., 1::2] << 4


def to_e2m1(x: Tensor) -> Tensor:
    size = x.abs()
    codes = torch.zeros_like(x, dtype=torch.uint8)
    for code, (low, high) in enumerate(pairwise(E2M1_VALUES), start=1):
        middle = (low + high) / 2
        codes += size >= middle if code % 2 == 0 else size > middle
    return codes + 8 * (x.signbit() & ~x.isnan()).to(torch.uint8)


def to_float8(x: Tensor, dtype: torch.dtype) -> Tensor:
    largest = torch.finfo(dtype).max
    return torch.where(x.isnan(), torch.nan, x.clamp(-largest, largest)).to(dtype)


def quantize(x: Tensor, format: str, tensor_largest: Tensor | None = None) -> Blocks:
    """Numbers are tensors, because PyTorch may divide by a Python number by multiplying."""
    x, length = x.float(), x.shape[-1]
    block = 16 if format == "nvfp4" else 32
    largest = pad(x, (0, -length % block)).unflatten(-1, (-1, block)).abs().amax(-1)
    limit = x.new_tensor(torch.finfo(FLOAT8[format]).max if format in FLOAT8 else 6)
    factor = x.new_tensor(1)
    if format == "nvfp4":
        whole = largest.max() if tensor_largest is None else tensor_largest.float()
        if whole != 0 and not whole.isinf():
            factor = (448 * limit / whole).clamp(max=torch.finfo(torch.float32).max)
        scales = to_float8(largest * (factor / limit), torch.float8_e4m3fn)
        scale_values = scales.float()
    else:
        exponents = (largest * limit.reciprocal()).double().log2().ceil().clamp(-127, 127)
        scales = (exponents + 127).nan_to_num(255).to(torch.uint8)
        scale_values = exponents.cpu().exp2().to(x)

    spread = scale_values.repeat_interleave(block, -1)[..., :length]
    scaled = torch.where((x == 0) & (spread == 0), x, x * factor / spread)
    if format in FLOAT8:
        elements = to_float8(scaled, FLOAT8[format])
        values = elements.float()
    else:
        elements = to_e2m1(scaled)
        values = x.new_tensor(E2M1_VALUES)[elements.long() % 8] * (1 - 2 * (elements // 8).float())
    return Blocks(elements, scales, factor.reciprocal(), values * spread)


def swizzle(scales: Tensor) -> Tensor:
    """A matrix of scales as flat bytes."""
    rows, columns = scales.shape
    i, j = torch.arange(rows)[:, None], torch.arange(columns)
    column_tiles = (columns + 3) // 4
    result = torch.zeros((rows + 127) // 128 * column_tiles * 512, dtype=torch.uint8)
    places = (i // 128 * column_tiles + j // 4) * 512 + i % 32 * 16 + i % 128 // 32 * 4 + j % 4
    result[places] = scales.view(torch.uint8)
    return result


def spans(split_sizes: Tensor) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(split_sizes.tolist(), initial=0))]


def rounded_product(a: Tensor, b: Tensor, recipe: str, wholes: tuple[Tensor, Tensor]) -> Tensor:
    """a @ b.T, with each quantised as the part of a whole tensor that it is."""
    if a.shape[0] == 0 or a.shape[1] == 0:
        return a @ b.T
    left, right = (quantize(x, recipe, whole.abs().max()) for x, whole in zip((a, b), wholes, strict=True))
    wide = torch.promote_types(a.dtype, torch.float32)
    product = left.unscaled.to(wide) @ right.unscaled.to(wide).T
    return (product * (left.global_scale * right.global_scale)).to(a.dtype)


class RoundedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, groups: list[slice], recipe: str) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.groups, ctx.recipe = groups, recipe
        return torch.cat(
            [rounded_product(x[rows], weight[e], recipe, (x, weight)) for e, rows in enumerate(groups)]
        )

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dx = [
            rounded_product(dy[rows], weight[e].T, ctx.recipe, (dy, weight))
            for e, rows in enumerate(ctx.groups)
        ]
        d_weight = [rounded_product(dy[rows].T, x[rows].T, ctx.recipe, (dy, x)) for rows in ctx.groups]
        return torch.cat(dx), torch.stack(d_weight), None, None


def grouped_linear(
    x: Tensor,
    split_sizes: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    recipe: str | None = None,
    bias_factors: Tensor | None = None,
) -> Tensor:
    groups = spans(split_sizes)
    used = groups[-1].stop
    if recipe is None:
        y = torch.cat([x[rows] @ weight[e].T for e, rows in enumerate(groups)])
    else:
        y = RoundedLinear.apply(x[:used], weight, groups, recipe)
    if bias is not None:
        terms = torch.cat([bias[e].expand(rows.stop - rows.start, -1) for e, rows in enumerate(groups)])
        y = y + (terms if bias_factors is None else (terms * bias_factors[:used, None]).to(y.dtype))
    return pad(y, (0, 0, 0, len(x) - used))


def activate(inner: Tensor, activation: str, interleave: int | None, options: dict[str, float]) -> Tensor:
    if activation == "srelu":
        limit = options.get("tanh_clamp_scale")
        return (inner.relu() if limit is None else limit * torch.tanh(inner.relu() / limit)) ** 2
    runs = inner.unflatten(1, (-1, 2, interleave or inner.shape[1] // 2))
    gate, up = (part.flatten(1) for part in runs.unbind(2))
    if activation == "swiglu":
        return up * torch.nn.functional.silu(gate)
    if activation == "situ":
        beta1, beta2 = options.get("situ_beta1", 4), options.get("situ_beta2", 25)
        return beta1 * torch.tanh(gate / beta1) * gate.sigmoid() * beta2 * torch.tanh(up / beta2)
    low, high = options.get("glu_clamp_min", -7), options.get("glu_clamp_max", 7)
    gate = gate.clamp(max=high)
    linear = up.clamp(low, high) + options.get("linear_offset", 1)
    return linear * gate * torch.sigmoid(options.get("geglu_alpha", 1.702) * gate)


def grouped_mlp(
    x: Tensor,
    split_sizes: Tensor,
    probs: Tensor | None,
    w1: Tensor,
    w2: Tensor,
    b1: Tensor | None = None,
    b2: Tensor | None = None,
    *,
    activation: str = "swiglu",
    glu_interleave_size: int | None = None,
    scale_bias: bool = False,
    recipe: str | None = None,
    **options: float,
) -> Tensor:
    used = int(split_sizes.sum())
    inner = grouped_linear(x[:used], split_sizes, w1, b1, recipe=recipe)
    hidden = activate(inner, activation, glu_interleave_size, options)
    hidden = hidden if probs is None else (hidden * probs[:used, None]).to(x.dtype)
    y = grouped_linear(hidden, split_sizes, w2, b2, recipe=recipe, bias_factors=probs if scale_bias else None)
    return pad(y, (0, 0, 0, len(x) - used))


def grouped_wgrad(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    return torch.stack([a[:, start:end] @ b[start:end] for start, end in pairwise([0, *offsets.tolist()])])
