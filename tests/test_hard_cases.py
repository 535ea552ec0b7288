"""Small programs that compilers tend to get wrong, each with the fault that it guards against."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn
from torch.export import Dim

import castiron
from support import Call, as_module, assert_same_bits, check, on_device, runnable

torch.manual_seed(1)  # the cases draw their inputs as this file is imported

aten = torch.ops.aten
HALF = torch.float16
LENGTH = Dim("length", min=1, max=256)
ALL_AXES = {
    0: Dim("batch", min=2, max=4),
    1: Dim("heads", min=2, max=8),
    2: 8 * Dim("token_blocks", min=2, max=8),
    3: 8 * Dim("width_blocks", min=4, max=16),
}
ALL_BIAS_AXES = ALL_AXES | {3: ALL_AXES[2]}
ALL_SIZES = [(2, 2, 16, 32), (4, 8, 64, 128), (3, 5, 24, 40)]


@dataclass(frozen=True)
class Case:
    name: str
    factory: Callable[[], nn.Module]
    calls: list[Call]  # run in order on one instance; the first is also the export's example
    dynamic_shapes: Any = None


def call(*args: Any, **kwargs: Any) -> Call:
    return Call(args, kwargs)


def stateless(function: Callable[..., Any]) -> Callable[[], nn.Module]:
    return lambda: as_module(function)


class ClampedGate(nn.Module):
    def __init__(self, width: int = 48, inner: int = 64) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * inner, dtype=HALF)
        self.down = nn.Linear(inner, width, dtype=HALF)
        self.alpha = nn.Parameter(torch.tensor(1.702))
        self.beta = nn.Parameter(torch.tensor(1.0))
        nn.init.normal_(self.up.weight, std=0.6)  # wide enough to reach the clamps

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.up(self.norm(x).half()).chunk(2, dim=-1)
        a, b = a.clamp(max=7), b.clamp(-7, 7)
        return x + self.down(a * torch.sigmoid(self.alpha * a) * (b + self.beta))


class Recorder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cache = nn.Buffer(torch.zeros(1, 2))

    def forward(self, x: Tensor) -> Tensor:
        self.cache[0, 1] = x.sum()
        return x


class Accumulator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.zeros(2, 4))

    def forward(self, x: Tensor) -> Tensor:
        return self.total.add_(x)


class NoInputs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.anchor = nn.Buffer(torch.zeros(1), persistent=False)  # only names the device

    def forward(self) -> Tensor:
        return torch.scalar_tensor(-1.3, device=self.anchor.device)


def invert_pose(pose: Tensor) -> Tensor:
    rotation = pose[..., :3, :3].mT
    inverse = torch.zeros_like(pose)
    inverse[..., 3, 3] = 1
    inverse[..., :3, :3] = rotation
    inverse[..., :3, 3] = -(rotation.half() @ pose[..., :3, 3:].half()).squeeze(-1)
    return inverse


def put_rows(data: Tensor, index: Tensor) -> Tensor:
    data[:, index] = index.float().reshape(1, -1, 1).expand(data.shape[0], -1, data.shape[2])
    return data


def put_columns(data: Tensor, index: Tensor) -> Tensor:
    data[:, index] = index.float()
    return data


def constants(x: Tensor) -> tuple[Tensor, ...]:
    fills = [((5,), 2), ((5, 3), 0.1), ((5, 3, 2), True)]
    return tuple(torch.full(shape, value, device=x.device) for shape, value in fills)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return aten.scaled_dot_product_attention(q, k, v, mask)


def attend_causally(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return aten.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.123, enable_gqa=True)


def fused_attention(kernel: str, **options: bool | float) -> Callable[[], nn.Module]:
    """Calls a CUDA attention kernel directly and keeps its first output."""

    def forward(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
        if q.dtype == torch.float64:  # the reference run, which these kernels refuse
            return F.scaled_dot_product_attention(q, k, v, bias, **options)
        extra = () if kernel == "flash" else (bias, False)  # False: no log-sum-exp output
        return getattr(aten, f"_scaled_dot_product_{kernel}_attention")(q, k, v, *extra, **options)[0]

    return stateless(forward)


def qkv(*shape: int, dtype: torch.dtype = HALF) -> list[Tensor]:
    return [randn(shape).to(dtype) for _ in range(3)]


def qkv_bias(batch: int, heads: int, tokens: int, width: int) -> list[Tensor]:
    return [*qkv(batch, heads, tokens, width), randn(batch, heads, tokens, tokens).half()]


def leading_keys_masked(fill: float, blank_row: bool = False) -> Tensor:
    mask = torch.zeros(2, 1, 153, 153)
    mask[..., :128] = fill
    if blank_row:
        mask[:, :, 7] = -torch.inf
    return mask


def ints(low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high, shape, dtype=torch.int32)


def distinct(count: int) -> Tensor:
    return torch.randperm(64)[:count]


CASES = [
    # A float16 value assigned into a float32 slice is not converted.
    Case("assign_half_into_float", stateless(invert_pose), [call(randn(1, 5, 4, 4))]),
    # A 0-d float32 parameter wrongly promotes a float16 tensor.
    Case("zero_dim_parameter_promotion", ClampedGate, [call(randn(3, 20, 48))]),
    # A Python integer wrongly widens an int32 tensor.
    Case("int32_times_scalar", stateless(lambda x: x * 2), [call(ints(-99, 99, 10, 5))]),
    # Integer floor division returns floats, or rounds negatives towards zero.
    Case("int32_floor_divide", stateless(lambda x: x // 3), [call(ints(-99, 99, 4, 8))]),
    # Large int64 values lose bits in a narrower or floating type.
    Case(
        "int64_remainder",
        stateless(lambda x: x.remainder(196613)),
        [call(torch.tensor([[n]])) for n in (5950571286963681280, -(2**62) - 12345)],
    ),
    # Arithmetic on bools is refused, or changes the dtype.
    Case("bool_multiply", stateless(lambda a, b: a * b), [call(randn(4, 8) > 0, randn(4, 8) > 0)]),
    # An indexed write assumes a fixed number of indices.
    Case(
        "index_put_dynamic_rows",
        stateless(put_rows),
        [call(randn(4, 64, 16), distinct(n)) for n in (5, 64, 1)],
        (None, {0: LENGTH}),
    ),
    # Values of lower rank are not broadcast across an indexed write.
    Case(
        "index_put_dynamic_columns",
        stateless(put_columns),
        [call(randn(4, 64), distinct(n)) for n in (5, 33, 1)],
        (None, {0: LENGTH}),
    ),
    # A slice stop beyond a dynamic axis is not clamped at run time.
    Case(
        "slice_past_dynamic_end",
        stateless(lambda x: x[:, :100] * 2),
        [call(randn(2, n)) for n in (64, 7, 99)],
        ({1: Dim("length", min=2, max=99)},),
    ),
    # Sample points outside the image miss the border clamp.
    Case(
        "grid_sample_border",
        stateless(lambda image, grid: F.grid_sample(image, grid, padding_mode="border", align_corners=True)),
        [call(randn(1, 3, 32, 52), randn(1, 32, 52, 2))],
    ),
    # An input is read with the example's strides or offset instead of its own.
    Case(
        "other_input_strides",
        stateless(lambda m, v: (m * v).sum(-1)),
        [
            call(m, randn(1, 1, 4))
            for m in (randn(1, 3, 4), randn(1, 4, 3).mT, randn(1, 3, 9)[..., 1::2], randn(4).expand(1, 3, 4))
        ],
    ),
    # A buffer write that no output reads is dropped; the output is the input itself.
    Case("buffer_element_write", Recorder, [call(randn(3, 5) + 1) for _ in range(2)]),
    # A keyword argument that is not a tensor is refused.
    Case("bool_keyword", stateless(lambda x, flag: x + 1 if flag else x - 1), [call(randn(1), flag=True)]),
    # A bool mask is turned into a bias by multiplying with -inf, which gives NaN.
    Case(
        "attention_bool_mask",
        stateless(attend),
        [
            call(*qkv(1, 2, 4, 8, dtype=torch.float32), mask)
            for mask in (torch.ones(4, 4).tril() > 0, randn(4, 4) > 0)
        ],
    ),
    # Online softmax gives NaN when its first block, or a whole row, is masked out.
    Case(
        "attention_masked_leading_keys",
        stateless(attend),
        [
            call(*qkv(2, 3, 153, 64, dtype=torch.float32), leading_keys_masked(fill, blank_row))
            for fill in (torch.finfo(torch.float32).min, -torch.inf)
            for blank_row in (False, True)
        ],
    ),
    # A tensor with no elements crashes, or comes back with the wrong shape.
    Case("select_from_empty", stateless(lambda x: x.select(0, 0)), [call(randn(1, 20, 0, 768))]),
    # A buffer that is both updated and returned loses its state between calls.
    Case("return_mutated_buffer", Accumulator, [call(randn(2, 4)) for _ in range(3)]),
    # An integer cumsum accumulates in float32 or int32 instead of int64.
    Case("int32_cumsum", stateless(lambda x: x.cumsum(1)), [call(ints(2**24, 2**30, 3, 40))]),
    # Statistics over a long float16 row overflow or lose precision.
    Case(
        "half_layer_norm_long_row",
        lambda: nn.LayerNorm([32, 56, 56], dtype=HALF),
        [call((3 * randn(1, 32, 56, 56) + 2).half())],
    ),
    # The additive bias is dropped.
    Case("attention_bias", stateless(attend), [call(*qkv_bias(1, 3, 8, 16))]),
    # The causal flag or an explicit scale is dropped.
    Case("attention_causal", stateless(attend_causally), [call(*qkv(1, 3, 8, 16))]),
    # The default scale is fixed from the example's head size, or derived dims are refused.
    Case(
        "attention_dynamic_bias",
        stateless(attend),
        [call(*qkv_bias(*size)) for size in ALL_SIZES],
        (ALL_AXES, ALL_AXES, ALL_AXES, ALL_BIAS_AXES),
    ),
    # The causal mask is fixed at the example's length.
    Case(
        "attention_dynamic_causal",
        stateless(attend_causally),
        [call(*qkv(*size)) for size in ALL_SIZES],
        (ALL_AXES, ALL_AXES, ALL_AXES),
    ),
    # A program with no inputs and a 0-d output is refused.
    Case("no_inputs", NoInputs, [call(), call()]),
    # A program that folds away entirely loses its outputs or their dtypes.
    Case("constant_outputs", stateless(constants), [call(randn(1, 1)) for _ in range(2)]),
    # An output shape computed from an input's size is fixed at the example's.
    Case(
        "full_dynamic_shape",
        stateless(lambda x: torch.full((x.shape[0], x.shape[0] + 1), 0.11, device=x.device)),
        [call(torch.ones(n, 5, 3, dtype=torch.int64)) for n in (3, 4, 1)],
        ({0: LENGTH},),
    ),
    # An output size that depends on the data is fixed at the example's, or cannot be zero.
    Case(
        "bool_mask_columns",
        stateless(lambda x, mask: x[:, mask]),
        [
            call(randn(2, 4), torch.tensor(bits).bool())
            for bits in ([1, 0, 1, 0], [0] * 4, [1] * 4, [0, 0, 0, 1])
        ],
    ),
]

GPU_CASES = [
    # A kernel-specific attention operator is not recognised, or its bias is dropped (flash takes none).
    *(
        Case(f"attention_{kernel}_{kind}", fused_attention(kernel), [call(*make(1, 3, 8, 16))])
        for kernel, kind, make in (
            ("flash", "plain", qkv),
            ("efficient", "bias", qkv_bias),
            ("cudnn", "bias", qkv_bias),
        )
    ),
    # The causal flag is read from the wrong position: it differs between these operators.
    *(
        Case(
            f"attention_{kernel}_causal",
            fused_attention(kernel, is_causal=True, scale=0.123),
            [call(*qkv(1, 3, 8, 16))],
        )
        for kernel in ("flash", "efficient", "cudnn")
    ),
]


def check_case(target, case, folder):
    model = case.factory().eval()
    check(target, model, *case.calls, dynamic_shapes=case.dynamic_shapes)
    if not target.can_run:
        return

    compiled = runnable(target, model, case.calls[0], dynamic_shapes=case.dynamic_shapes)
    compiled.save(folder / "model.iron")
    modules = [compiled, castiron.load(folder / "model.iron")]
    for arguments in case.calls:
        calls = [on_device(arguments, target.device) for _ in modules]
        assert_same_bits(
            *(module(*each.args, **each.kwargs) for module, each in zip(modules, calls, strict=True))
        )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_hard_case(target, case, tmp_path):
    check_case(target, case, tmp_path)


@pytest.mark.parametrize("case", GPU_CASES, ids=lambda case: case.name)
def test_hard_case_of_a_gpu_operator(gpu_target, case, tmp_path):
    check_case(gpu_target, case, tmp_path)
