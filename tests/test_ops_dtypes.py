"""Type promotion, casts and factories."""

from __future__ import annotations

import itertools

import pytest
import torch
from torch import Tensor

from support import Target, build, check

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
]


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


def test_promotion_of_every_pair_of_operands(cpu_target: Target) -> None:
    """The importer holds each node to the dtype that PyTorch recorded, so nothing needs to run."""

    def model(vectors: list[Tensor], zero_dims: list[Tensor]) -> Tensor:
        for a, b in itertools.product([*vectors, *zero_dims], [*vectors, *zero_dims, True, 2, 0.5]):
            torch.mul(a, b)
        return vectors[0].clone()

    vectors = [torch.ones(2, dtype=dtype) for dtype in DTYPES]
    zero_dims = [torch.ones((), dtype=dtype) for dtype in DTYPES]
    build(cpu_target, model, (vectors, zero_dims))


def test_mixed_dtypes(target: Target) -> None:
    def model(half: Tensor, brain: Tensor, byte: Tensor, char: Tensor, scale: Tensor) -> dict[str, Tensor]:
        return {
            "a 0-d float32 does not widen a half": half * scale,
            "two kinds of half": half + brain,
            "two kinds of byte": byte + char,
            "an integer stays narrow": char * 2,
            "a float scalar widens an integer": char * 0.5,
            "a 0-d float widens an integer": char * scale,
            "a large scalar is not rounded to half": half * 1e-3 * 1e5,
            "a compared scalar is rounded to half": half == 0.1,
            "an integer compared with a float": char > 0.5,
            "a compared integer wraps": (byte > 300) ^ (char == 356),
            "clamp to a float": char.clamp(min=0.5),
            "where": torch.where(char > 0, half, byte),
            "cat": torch.cat([char, half]),
            "stack with 0-d": torch.stack([half[0], scale]),
        }

    floats = torch.tensor([0.1, -1.7, 3.3, 20.0])
    integers = torch.tensor([100, -100, 0, 1])
    check(
        target,
        model,
        (
            floats.half(),
            floats.bfloat16(),
            integers.to(torch.uint8),
            integers.to(torch.int8),
            torch.tensor(1.702),
        ),
    )


def test_casts(target: Target) -> None:
    def model(x: Tensor, n: Tensor) -> dict[str, Tensor]:
        return {f"{dtype}": x.to(dtype) for dtype in DTYPES if dtype != torch.uint8} | {
            "from integer": n.half(),
            "integer wraps": n.to(torch.uint8),
            "integer to bool": n.bool(),
            "type_as": x.type_as(n),
            "to other": n.to(x),
            "copy": torch.empty_like(n).copy_(x),
        }

    check(
        target, model, (torch.tensor([0.0, 0.4, -0.9, 2.5, -100.7]), torch.tensor([0, 256, -1, 2049, 70000]))
    )


def test_a_written_cast_rounds(target: Target) -> None:
    def model(x: Tensor) -> tuple[Tensor, ...]:
        by_assignment = torch.empty_like(x, dtype=torch.bfloat16)
        by_assignment[:] = x
        return x.half().float() == x, by_assignment.float() == x, (x * 1e5).half().float().isinf()

    check(target, model, torch.tensor([1.0, 1.0001, 0.1, 0.5]))


def test_factories(target: Target) -> None:
    def model(x: Tensor) -> dict[str, Tensor]:
        device = x.device
        return {
            "full of integer": torch.full((5,), 2, device=device),
            "full of float": torch.full((5, 3), 0.1, device=device),
            "full of bool": torch.full((5, 3, 2), True, device=device),
            "zeros": torch.zeros(2, 0, 3, dtype=torch.int16, device=device),
            "ones": torch.ones((), device=device),
            "like": torch.zeros_like(x) + torch.ones_like(x, dtype=torch.int32) + torch.full_like(x, 2.5),
            "full_like truncates": torch.full_like(x, 2.5, dtype=torch.int64),
            "new": x.new_zeros(2) + x.new_ones(3, 1) + x.new_full((1,), 7),
            "empty": torch.empty(3, device=device).fill_(4) + x.new_empty(3).zero_(),
            "arange": torch.arange(5, device=device),
            "arange down": torch.arange(7, -3, -3, dtype=torch.int32, device=device),
            "arange empty": torch.arange(3, 3, device=device),
            "arange of whole floats": torch.arange(0.0, 8.0, 2.0, device=device),
            "arange of fractions": torch.arange(-0.3, 1.0, 0.1, device=device),
            "eye": torch.eye(3, 4, device=device),
            "literal": torch.tensor([[1.5, 2.0]], device=device) * x[0, 0],
        }

    check(target, model, torch.randn(2, 3))


@pytest.mark.parametrize(("release", "beyond_range"), [("2.12.1", torch.nan), ("2.13.0+cu130", 448.0)])
def test_a_cast_to_float8_follows_the_release(cpu_target, monkeypatch, release, beyond_range):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(release))
    x = torch.tensor([1000, -torch.inf, torch.nan, 440, -1.5])
    compiled = build(cpu_target, lambda x: x.to(torch.float8_e4m3fn).float(), x)
    expected = torch.tensor([beyond_range, -beyond_range, torch.nan, 448, -1.5])
    torch.testing.assert_close(compiled(x), expected, rtol=0, atol=0, equal_nan=True)
