"""The `autocast` option."""

from __future__ import annotations

import copy
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import castiron
from support import NO_GPU, Target, assert_same_bits


def compiled(target: Target, model: nn.Module, x: Tensor, autocast: Any) -> castiron.Module:
    model, x = copy.deepcopy(model).to(target.device), x.to(target.device)
    fast = castiron.compile(model, (x,), autocast=autocast, target=target.compile_target, strict=True)
    if not target.can_run:
        pytest.skip(NO_GPU)
    return fast


def error_of(actual: Tensor, exact: Tensor) -> float:
    return ((actual.cpu().double() - exact).norm() / exact.norm()).item()


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(8, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU())
        self.convolution = nn.Conv2d(64, 64, 3, padding=1)
        self.norm = nn.LayerNorm(64)
        self.qkv = nn.Linear(64, 192)
        self.out = nn.Linear(64, 64)

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image)
        x = (features + self.convolution(features)).flatten(2).mT
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        mask = torch.full((64, 64), torch.finfo(x.dtype).min, device=x.device, dtype=x.dtype).triu(1)
        return x + self.out(F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_is_as_accurate_as_torch_autocast(default_target: Target, dtype: torch.dtype) -> None:
    model, x = Block().eval(), torch.randn(2, 8, 8, 8)
    fast = compiled(default_target, model, x, dtype)
    exact = copy.deepcopy(model).double()(x.double())
    with torch.autocast("cpu", dtype=dtype):
        theirs = model(x)

    actual = fast(x.to(default_target.device))
    assert actual.dtype == torch.float32
    assert torch.finfo(dtype).eps / 100 < error_of(actual, exact) <= 2 * error_of(theirs, exact)
    assert_same_bits([fast.state_dict()[name] for name in model.state_dict()], [*model.state_dict().values()])
    castiron.verify(fast, model, x.to(default_target.device))


def test_takes_the_tuned_kernels() -> None:
    fast = castiron.compile(
        Block().eval(), (torch.randn(2, 8, 8, 8),), autocast=torch.float16, target="sm_90"
    )
    kinds = [step.kind for step in fast.report().plans[0].steps]
    assert "attention" in kinds
    assert "library_matmul" not in kinds


class Pair(nn.Module):
    """Two independent results, so that each shows its own precision."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(64, 32))
        self.weight = nn.Parameter(torch.randn(16, 32) * 1000)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(x), x[:, :16] @ self.weight


SAMPLES = [torch.zeros(8, 64), [torch.ones(8, 64)]]


@pytest.mark.parametrize(
    ("rule", "stay_float32"),
    [
        ({"excluded_nodes": ["head$"]}, [True, False]),
        ({"excluded_nodes": ["matm"]}, [False, True]),
        ({"excluded_ops": [torch.ops.aten.linear]}, [True, False]),
        ({"max_depth": 16}, [True, False]),
        ({"calibration": SAMPLES}, [False, True]),
        ({"calibration": SAMPLES, "max_output": 1e6}, [False, False]),
        ({"calibration": [torch.full((8, 64), 1e5)], "max_output": 1e12}, [True, True]),
    ],
)
@torch.no_grad()
def test_exclusions(cpu_target: Target, rule: dict[str, Any], stay_float32: list[bool]) -> None:
    model, x = Pair(), torch.randn(8, 64)
    fast = compiled(cpu_target, model, x, castiron.Autocast(torch.float16, **rule))
    errors = [error_of(ours, theirs.double()) for ours, theirs in zip(fast(x), model(x), strict=True)]
    assert [error < 1e-6 for error in errors] == stay_float32
    assert max(errors) < 1e-3


@torch.no_grad()
def test_leaves_the_models_own_regions_alone(cpu_target: Target) -> None:
    class Exact(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            with torch.autocast("cpu", enabled=False):
                return super().forward(x)

    model, x = Exact(64, 64), torch.randn(8, 64)
    assert error_of(compiled(cpu_target, model, x, torch.bfloat16)(x), model(x).double()) < 1e-6


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"dtype": torch.int8}, "torch.int8 was asked for"),
        ({"excluded_nodes": "head"}, "collection of patterns"),
        ({"excluded_nodes": ["("]}, "no regular expression"),
        ({"excluded_ops": ["aten.nothing"]}, "excluded_ops has 'aten.nothing'"),
        ({"calibration": []}, "empty"),
        ({"calibration": [torch.ones(8, 3)]}, "calibration sample 1"),
    ],
)
def test_refusals(rule: dict[str, Any], message: str) -> None:
    with pytest.raises(castiron.Error, match=message):
        castiron.compile(
            Pair(), (torch.ones(8, 64),), autocast=castiron.Autocast(**{"dtype": torch.half, **rule})
        )
