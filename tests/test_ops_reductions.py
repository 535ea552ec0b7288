"""Reductions, softmax and the normalization layers."""

from __future__ import annotations

from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, inf, nan, nn

from support import Target, check

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_float_reductions(target: Target, dtype: torch.dtype) -> None:
    def model(x: Tensor) -> dict[str, Any]:
        return {
            "sum": x.sum(),
            "sum over axes": x.sum((2, 0), keepdim=True),
            "sum in float64": x.sum(1, dtype=torch.float64),
            "mean": x.mean(),
            "mean over an axis": x.mean(-2),
            "prod": x.prod(1, keepdim=True),
            "logsumexp": x.logsumexp((0, 2)),
            "var": x.var(),
            "var biased": x.var(1, unbiased=False),
            "std with correction": x.std((0, 1), correction=2, keepdim=True),
            "var_mean": torch.var_mean(x, 2),
            "std_mean": torch.std_mean(x),
            "norm": x.norm(),
            "linalg.norm": torch.linalg.norm(x, 1, dim=1),
            "aten norm": aten.norm(x, 3, [0]),
            "cosine_similarity": F.cosine_similarity(x, x[0, :, :1], dim=-1),
            "normalize": F.normalize(x, dim=-1),
            **{
                f"order {order}": torch.linalg.vector_norm(x, order, dim=2)
                for order in (0, -1, 1.5, inf, -inf)
            },
        }

    check(target, model, (torch.randn(3, 4, 5) + 1).to(dtype))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_extremes_with_ties_and_special_values(target: Target) -> None:
    def model(x: Tensor) -> dict[str, Any]:
        return {
            "amax": x.amax(1),
            "amin": x.amin((0, 1), keepdim=True),
            "max": x[:2].max(),
            "min": x[:2].min(),
            "max with position": tuple(x.max(1)),
            "min with position": tuple(x.min(0, keepdim=True)),
            "argmax": x[:2].argmax(),
            "argmin": (x * 0.3).half().argmin(-1),
            "logsumexp": x.logsumexp(1),
            "softmax": x.softmax(1),
            "safe softmax": aten._safe_softmax(x, 1),
            "log_softmax": x.log_softmax(1),
            "variance of one element": x[:, :1].var(1),
        }

    rows = [[1, 3, 3, -2], [5, -inf, -inf, 5], [-inf, -inf, -inf, -inf], [0, nan, 9, nan], [inf, 1, 2, inf]]
    check(target, model, torch.tensor(rows))


def test_integer_and_bool_reductions(target: Target) -> None:
    def model(x: Tensor) -> dict[str, Tensor]:
        return {
            "sum is int64": x.sum(1),
            "sum in int8 wraps": x.sum(dtype=torch.int8),
            "prod": (x % 7).prod(),
            "count": (x > 0).sum(0),
            "mean in float32": x.mean(1, dtype=torch.float32),
            "amax": x.amax(0),
            "argmin": x.argmin(1),
            "any": x.any(),
            "any over an axis": (x < 0).any(1, keepdim=True),
            "all over axes": x.all((0, 1)),
            "all over no axes": x.all(()),
            "all of uint8": x.to(torch.uint8).all(0),
        }

    check(target, model, torch.tensor([[2**30 + 1, 2**30 + 3, 2**30 + 5], [-4, 0, 1]], dtype=torch.int32))


class Norms(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleDict(
            {
                "layer": nn.LayerNorm(40),
                "layer over two axes": nn.LayerNorm((5, 40), eps=0.1, bias=False),
                "layer without weights": nn.LayerNorm(40, elementwise_affine=False),
                "rms": nn.RMSNorm(40, eps=1e-3),
                "group": nn.GroupNorm(2, 6),
                "batch": nn.BatchNorm2d(6),
                "softmax": nn.Softmax(1),
                "log_softmax": nn.LogSoftmax(-1),
            }
        )
        for tensor in self.state_dict().values():
            if tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {name: layer(x) for name, layer in self.layers.items()} | {
            "rms with the default epsilon": F.rms_norm(x * 1e-3, (5, 40)),
            "softmax in float32": x.softmax(-1, dtype=torch.float32),
        }


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_normalizations(target: Target, dtype: torch.dtype) -> None:
    check(target, Norms().eval().to(dtype), (2 * torch.randn(2, 6, 5, 40) + 1).to(dtype))


def test_native_normalizations_return_their_statistics(target: Target) -> None:
    def model(x: Tensor, weight: Tensor) -> tuple[Any, ...]:
        return (
            aten.native_layer_norm(x, [4], weight, None, 1e-5),
            aten.native_group_norm(x, weight, weight, 2, 4, 4, 2, 1e-5),
            aten._softmax(x, 0, False),
            aten._log_softmax(x, 0, False),
        )

    check(target, model, (torch.randn(2, 4, 4), torch.randn(4)))


def test_statistics_of_a_long_half_row(target: Target) -> None:
    x = (3 * torch.randn(1, 32, 56, 56) + 2).half()
    check(target, nn.LayerNorm([32, 56, 56], dtype=torch.float16), x)
