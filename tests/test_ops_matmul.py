"""Every form of matrix product and of attention."""

from __future__ import annotations

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, randn
from torch.export import Dim

from support import Target, check

attention = F.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_matrix_products(target: Target, dtype: torch.dtype) -> None:
    def model(x: Tensor, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
        matrix, vector = x[0], weight[0]
        return {
            "linear": F.linear(x, weight, bias),
            "linear without bias": F.linear(x, weight),
            "linear of a vector": F.linear(vector, weight, bias),
            "linear with a vector weight": F.linear(x, vector),
            "linear with a broadcast bias": F.linear(matrix, weight, bias[:1]),
            "batch by matrix": x @ weight.T,
            "matrix by batch": weight @ x.mT,
            "vector by batch": vector @ x.mT,
            "batches broadcast": x[:, None] @ x.mT,
            "mm": torch.mm(matrix.T, matrix),
            "bmm": torch.bmm(x, x.mT),
            "mv": torch.mv(matrix, vector),
            "dot": torch.dot(vector, vector),
            "outer": torch.outer(bias, vector),
            "addmm": torch.addmm(bias, matrix, weight.T),
            "addmm with factors": torch.addmm(bias, matrix, weight.T, beta=0.5, alpha=-2),
            "addmm ignores its addend": torch.addmm(bias * torch.nan, matrix, weight.T, beta=0),
            "addmv": torch.addmv(bias, weight, vector, alpha=3),
            "baddbmm": torch.baddbmm(x[:, :, :1], x, x.mT, beta=2),
        }

    check(target, model, (randn(2, 3, 8).to(dtype), randn(5, 8).to(dtype), randn(5).to(dtype)))


def test_integer_matrix_product(cpu_target: Target) -> None:
    """Eager PyTorch has none on a GPU."""
    check(
        cpu_target,
        lambda a, b: a @ b,
        (torch.randint(-(2**30), 2**30, (3, 4)), torch.randint(-99, 99, (4, 5))),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_attention_options(target: Target, dtype: torch.dtype) -> None:
    def model(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> dict[str, Tensor]:
        return {
            "plain": attention(q, k, v),
            "bias": attention(q, k, v, bias),
            "bool mask": attention(q, k, v, bias[0, 0] > -0.5),
            "causal with a scale": attention(q, k, v, is_causal=True, scale=0.123),
            "grouped queries": attention(q, k[:, :2], v[:, :2], enable_gqa=True),
            "one shared head": attention(q, k[:1, :1], v[:1, :1]),
            "narrower values": attention(q, k, v[..., :8]),
            "two axes": attention(q[0, 0], k[0, 0], v[0, 0]),
            "three axes": attention(q[0], k[0], v[0], bias[0]),
            "five axes": attention(q.unflatten(1, (2, 2)), k[:, :2, None], v[:, :2, None], bias[:, None]),
        }

    tensors = randn(2, 4, 9, 16), randn(2, 4, 12, 16), randn(2, 4, 12, 16), randn(2, 1, 9, 12)
    check(target, model, tuple(tensor.to(dtype) for tensor in tensors))


def test_attention_with_masked_leading_keys_and_rows(target: Target) -> None:
    def masked(fill: float) -> tuple[Tensor, ...]:
        mask = torch.zeros(2, 1, 153, 153)
        mask[..., :128] = fill
        mask[:, :, 7] = -torch.inf
        return randn(2, 3, 153, 64), randn(2, 3, 153, 64), randn(2, 3, 153, 64), mask

    def model(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        return attention(q, k, v, mask)

    check(target, model, masked(-torch.inf), masked(torch.finfo(torch.float32).min))


def test_attention_dynamic_in_every_axis(target: Target) -> None:
    def model(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        return attention(q, k, v), attention(q, k, v, is_causal=True, scale=0.123, enable_gqa=True)

    axes = {
        0: Dim("batch", min=2, max=4),
        1: Dim("heads", min=2, max=8),
        2: 8 * Dim("token_blocks", min=2, max=8),
        3: 8 * Dim("width_blocks", min=4, max=16),
    }
    shapes = [(2, 2, 16, 32), (4, 8, 64, 128), (3, 5, 24, 40)]
    calls = [tuple(randn(shape).half() for _ in "qkv") for shape in shapes]
    check(target, model, *calls, dynamic_shapes=(axes, axes, axes))
