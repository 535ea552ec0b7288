"""castiron.verify."""

from __future__ import annotations

import pytest
import torch
from torch import Tensor, nn

import castiron
from support import Call, Target, assert_same_bits, runnable


class Counter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(16, 16)
        self.second = nn.Linear(16, 16)
        self.register_buffer("total", torch.zeros(16))

    def forward(self, x: Tensor, *, scale: Tensor) -> dict[str, Tensor]:
        hidden = torch.empty_like(x)
        hidden[:] = self.first(x.add_(1)).relu_()
        self.total += hidden.sum(0)
        large = self.second(hidden * scale)
        return {"y": large / scale + self.total, "best": hidden.max(1).indices}


def test_passes_and_changes_nothing(default_target: Target) -> None:
    model = Counter()
    fast = runnable(default_target, model, Call((torch.randn(4, 16),), {"scale": torch.ones(1)}))
    x, scale = torch.randn(4, 16, device=default_target.device), torch.ones(1, device=default_target.device)
    fast(x, scale=scale)
    before = (x.clone(), fast.read_buffer("total"), torch.zeros(16))
    castiron.verify(fast, model, (x,), {"scale": scale})
    assert_same_bits((x, fast.read_buffer("total"), model.total), before)

    with torch.no_grad():
        model.second.bias += 1
    with pytest.raises(castiron.MismatchError, match=r"result\['y'\].*'linear_1'.*values of 'second.bias'"):
        castiron.verify(fast, model, x, {"scale": scale})
    castiron.verify(fast, model, x, {"scale": scale}, rtol=10)


def test_names_the_node_that_overflows(cpu_target: Target) -> None:
    model, x, kwargs = Counter(), torch.randn(4, 16), {"scale": torch.tensor([1e6])}
    fast = castiron.compile(model, (x,), kwargs, autocast=torch.float16)
    with pytest.raises(castiron.MismatchError) as caught:
        castiron.verify(fast, model, x, kwargs)
    assert caught.value.node == "linear_1"
    assert __file__ in caught.value.source
    assert "large = self.second(hidden * scale)" in str(caught.value)


def test_names_a_dropout_that_was_left_on(cpu_target: Target) -> None:
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Dropout(), nn.Tanh()), torch.randn(8, 16)
    program = torch.export.export(model, (x,))
    with pytest.raises(castiron.MismatchError, match="first node that disagrees is 'dropout'"):
        castiron.verify(castiron.compile(program), program, [x])


def test_an_engine_of_another_model(cpu_target: Target) -> None:
    x = torch.randn(8, 16)
    with pytest.raises(castiron.MismatchError, match="came from another model") as caught:
        castiron.verify(castiron.compile(nn.Tanh(), (x,)), nn.Sigmoid(), x)
    assert caught.value.node is None
