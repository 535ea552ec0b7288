"""Views that address memory, `out=`, complex numbers, float8, and special functions far from the origin."""

from __future__ import annotations

import pytest
import torch
from torch import Tensor
from torch.export import Dim

import castiron
from support import Target, assert_same_bits, build, check, runnable


def test_writes_through_strided_views(target: Target) -> None:
    def model(x: Tensor) -> dict[str, Tensor]:
        y = x * 2
        y.diagonal(1).add_(1)
        y.diagonal(-2).zero_()
        y.unfold(1, 2, 3)[:, 1].neg_()
        y[1:].as_strided((2, 2), (1, 7), 2).mul_(3)
        turned = x.T * 1  # has the strides of x.T
        return {
            "written": y,
            "outside the view": y[2:].as_strided((3,), (2,), 1),
            "of a transposed tensor": turned.as_strided((2, 3), (5, 1)),
            "wrapped diagonal": x.T[:, :2].clone().fill_diagonal_(9, wrap=True),
        }

    check(target, model, torch.randn(4, 6))


def test_as_strided_needs_the_exported_strides(cpu_target: Target) -> None:
    compiled = runnable(cpu_target, lambda x: x.as_strided((2,), (2,)), torch.randn(3, 3))
    with pytest.raises(castiron.Error, match="strides"):
        compiled(torch.randn(3, 3).T)


def test_a_write_to_overlapping_windows_is_refused(cpu_target: Target) -> None:
    with pytest.raises(castiron.Error, match="share memory"):
        build(cpu_target, lambda x: (x + 1).unfold(0, 3, 1)[0].zero_(), torch.randn(6))


def test_views_as_another_dtype(target: Target) -> None:
    def model(x: Tensor) -> list[Tensor]:
        changed = x.clone()
        changed.view(torch.uint8)[:, 3] ^= 0x80
        return [changed, *(x.view(dtype) for dtype in (torch.int32, torch.int8, torch.int64, torch.float64))]

    x = torch.randn(3, 4).to(target.device)
    assert_same_bits(runnable(target, model, x)(x), model(x))


def test_out_arguments(target: Target) -> None:
    def model(x: Tensor, into: Tensor) -> list[Tensor]:
        torch.add(x[0], x[1], alpha=2, out=into[1])
        resized = torch.cat([x, x], out=x.new_empty(0))
        largest, position = x.new_empty(2), x.new_empty(2, dtype=torch.int64)
        torch.max(x, 1, out=(largest, position))
        return [resized, largest, position, torch.max(x, -x, out=torch.empty_like(x))]

    check(target, model, (torch.randn(2, 3), torch.zeros(2, 3)))


def test_rotary_embedding_in_complex_numbers(target: Target) -> None:
    def model(x: Tensor, angles: Tensor) -> Tensor:
        turns = torch.polar(torch.ones_like(angles), angles)[: x.shape[0], None]
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        there_and_back = pairs * turns + (pairs * 0.5) * turns.conj()
        return torch.view_as_real(there_and_back).flatten(-2).type_as(x)

    calls = [(torch.randn(tokens, 3, 16).half(), torch.randn(32, 8)) for tokens in (7, 20)]
    check(target, model, *calls, dynamic_shapes=({0: Dim("tokens", max=31)}, None))


def test_complex_python_numbers(target: Target) -> None:
    def model(x: Tensor) -> list[Tensor]:
        z = torch.exp(1j * x) / (2 - 1j) + torch.full_like(x, 0.5j, dtype=torch.complex64)
        return [z.real, z.imag, z.abs()]

    check(target, model, torch.randn(20))


def test_float8_is_cast_and_moved(target: Target) -> None:
    def model(x: Tensor) -> list[Tensor]:
        narrow = [x.to(dtype) for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)]
        return [each for y in narrow for each in (y, y.T[1:].float(), torch.cat([y, y]).view(torch.uint8))]

    x = (torch.randn(8, 16) * torch.logspace(-4, 2, 16)).to(target.device)
    assert_same_bits(runnable(target, model, x)(x), model(x))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float8_e4m3fn])
def test_other_uses_of_complex_and_float8_are_refused(cpu_target: Target, dtype: torch.dtype) -> None:
    with pytest.raises(castiron.Error, match=r"aten\.sum.*on (complex|float8) tensors"):
        build(cpu_target, lambda x: x.to(dtype).sum(), torch.ones(3))


def test_special_functions_in_their_tails(target: Target) -> None:
    def model(x: Tensor, p: Tensor) -> list[Tensor]:
        special = torch.special
        mantissa, exponent = torch.frexp(torch.cat([x, p]))
        of_probabilities = [special.ndtri(p), special.erfinv(p), special.erfinv(p - 1), special.entr(p)]
        return [
            special.log_ndtr(x),
            special.erfcx(x),
            special.digamma(x),
            *of_probabilities,
            mantissa,
            exponent,
        ]

    x = torch.tensor([-1e4, -40.5, -3.25, -2, -0.0, 0, 1e-9, 0.7, 5, 19.9, 20.1, 1e6, torch.inf, torch.nan])
    p = torch.tensor([0, 1e-300, 1e-20, 1e-7, 0.01, 0.25, 0.5, 0.9, 1 - 1e-12, 1, 2], dtype=torch.float64)
    call = (x.double().to(target.device), p.to(target.device))
    torch.testing.assert_close(
        runnable(target, model, call)(*call), model(*call), rtol=1e-12, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
def test_integers_become_the_default_dtype_of_the_export(cpu_target: Target, default: torch.dtype) -> None:
    def model(x: Tensor) -> list[Tensor]:
        return [x / 3, x * 0.1, x.sqrt(), torch.where(x > 2, x, 0.1)]

    x = torch.arange(9)
    torch.set_default_dtype(default)
    try:
        compiled, expected = runnable(cpu_target, model, x), model(x)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(compiled(x), expected)
