"""Elementwise operators. Each program returns many results by name, because compiling is what takes time."""

from __future__ import annotations

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, inf, nan

from support import Target, check

SPECIAL_VALUES = torch.tensor(
    [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 30.0, -30.0, 200.0, -200.0, inf, -inf, nan]
)


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


def unary_math(x: Tensor) -> dict[str, Tensor]:
    names = (
        "neg abs sign floor ceil round trunc frac reciprocal sqrt rsqrt square exp exp2 expm1 log log1p log2 "
        "log10 sin cos tanh erf isnan isinf isposinf isneginf isfinite logical_not nan_to_num"
    )
    return {name: getattr(torch, name)(x) for name in names.split()} | {
        "nan_to_num with values": x.nan_to_num(1.0, 2.0, -3.0),
        **{f"pow {exponent}": x**exponent for exponent in (0, 1, 2, 3, -1, -2, 1.7)},
        # In float32, because for a half -inf eager gives inf on the CPU and takes a root, NaN, on a GPU.
        **{f"pow {exponent}": x.float() ** exponent for exponent in (0.5, -0.5)},
        "scalar to a power": 1.5**x,
    }


def activations(x: Tensor) -> dict[str, Tensor]:
    names = (
        "relu relu6 hardtanh leaky_relu sigmoid logsigmoid hardsigmoid hardswish silu mish softplus "
        "elu celu selu"
    )
    return {name: getattr(F, name)(x) for name in names.split()} | {
        "hardtanh with bounds": F.hardtanh(x, -0.25, 2.0),
        "leaky_relu with slope": F.leaky_relu(x, 0.3),
        "softplus with beta": F.softplus(x, beta=2.0, threshold=3.0),
        "elu with alpha": F.elu(x, 0.7),
        "celu with alpha": F.celu(x, 0.7),
        "threshold": F.threshold(x, 0.5, -7.0),
        "glu": F.glu(x),
        "gelu tanh": F.gelu(x, approximate="tanh"),
        "dropout": F.dropout(x, 0.5, training=False),
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_unary_math(target: Target, dtype: torch.dtype) -> None:
    check(target, unary_math, (3 * torch.randn(14)).to(dtype), SPECIAL_VALUES.to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_activations(target: Target, dtype: torch.dtype) -> None:
    check(target, activations, (3 * torch.randn(14)).to(dtype), SPECIAL_VALUES.to(dtype))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16], ids=str)
def test_common_activations_on_outputs_too_large_for_an_allowance(target: Target, dtype: torch.dtype) -> None:
    def model(x: Tensor) -> dict[str, Tensor]:
        return {
            "gelu": F.gelu(x),
            "silu": F.silu(x),
            "sigmoid": x.sigmoid(),
            "tanh": x.tanh(),
            "exp": x.exp(),
        }

    check(target, model, (2 * torch.randn(4000)).to(dtype))


def test_binary_operators_on_every_pair_of_special_values(target: Target) -> None:
    def model(a: Tensor, b: Tensor) -> dict[str, Tensor]:
        names = (
            "add sub mul div floor_divide remainder fmod pow minimum maximum eq ne lt le gt ge "
            "logical_and logical_or logical_xor"
        )
        return {name: getattr(torch, name)(a, b) for name in names.split()} | {
            "div trunc": torch.div(a, b, rounding_mode="trunc"),
            "div floor": torch.div(a, b, rounding_mode="floor"),
            "clamp to tensors": a.clamp(b, b + 1),
            "clamp with crossed bounds": a.clamp(2.0, -1.0),
            "clamp_min": a.clamp_min(b),
            "clamp_max": a.clamp_max(0.25),
        }

    values = torch.tensor([0.0, 1.0, -1.0, 0.1, 2.0, -3.0, 7.5, inf, -inf, nan])
    check(target, model, (values[:, None], values))


def test_operators_with_scalars_and_options(target: Target) -> None:
    def model(a: Tensor, b: Tensor, mask: Tensor) -> dict[str, Tensor]:
        return {
            "add with alpha": torch.add(a, b, alpha=0.3),
            "sub with alpha": torch.sub(a, 2, alpha=3),
            "rsub": 1 - a,
            "rsub with alpha": torch.rsub(a, b, alpha=2),
            "scalar over tensor": 3 / a,
            "scalar remainder": torch.remainder(5.0, a),
            "lerp": torch.lerp(a, b, 0.8),
            "lerp by tensor": torch.lerp(a, b, a.sigmoid()),
            "addcmul": torch.addcmul(a, b, a, value=0.5),
            "addcdiv": torch.addcdiv(a, a, b, value=-2),
            "where": torch.where(mask, a, b),
            "where with scalar": torch.where(mask, -inf, b),
            "where with scalars": torch.where(mask, 1, 0.5),
            "masked_fill": a.masked_fill(mask, -inf),
            "masked_fill with tensor": a.masked_fill(mask, b[0]),
        }

    check(target, model, (torch.randn(3, 5), torch.randn(5), torch.tensor([[True], [False], [True]])))


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8], ids=str)
def test_integer_operators(target: Target, dtype: torch.dtype) -> None:
    def model(a: Tensor, b: Tensor) -> dict[str, Tensor]:
        return {
            "wrapping arithmetic": a * b * 77 - a,
            "floor_divide": a // b,
            "floor_divide by scalar": a // 3,
            "div trunc": torch.div(a, b, rounding_mode="trunc"),
            "true division": a / b,
            "remainder": a % b,
            "fmod": a.fmod(b),
            "pow": a**3,
            "bitwise": (a & b) ^ (~a | 5),
            "neg abs sign": -a + a.abs() + a.sign(),
            "rounding": a.floor() + a.round(),
            "relu": a.relu(),
            "clamp": a.clamp(2, 50),
            "isfinite": a.isfinite(),
            "sqrt": a.sqrt(),
        }

    a = torch.tensor([-99, -7, -6, -1, 0, 1, 6, 7, 99])[:, None]
    check(target, model, (a.to(dtype), torch.tensor([-7, -3, -1, 1, 2, 3]).to(dtype)))


def test_int64_keeps_all_its_bits(target: Target) -> None:
    def model(x: Tensor) -> tuple[Tensor, ...]:
        return x.remainder(196613), x // -1000003, x + (2**60 + 1), x == 5950571286963681281

    check(target, model, torch.tensor([5950571286963681280, 5950571286963681281, -(2**62) - 12345]))


def test_bool_operators(target: Target) -> None:
    def model(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
        return (
            a * b,
            a + b,
            a & ~b,
            a | b,
            a ^ b,
            a < b,
            a == b,
            torch.maximum(a, b),
            a.square(),
            a.sign(),
            a + True,
        )

    values = torch.tensor([False, True])
    check(target, model, (values[:, None], values))


def test_log2_of_a_power_of_two_is_exact(target: Target) -> None:
    check(target, lambda x: x.log2().floor().long(), 2.0 ** torch.arange(-60, 60))
