"""torch.compile(backend="castiron")."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

import castiron
from castiron import _backend
from support import Target


@pytest.fixture(autouse=True)
def engines(monkeypatch: pytest.MonkeyPatch) -> Iterator[list[castiron.Module]]:
    """The engines that the backend builds. A fallback that a test does not expect fails it."""
    built: list[castiron.Module] = []

    def compile_and_record(*args: Any, **kwargs: Any) -> castiron.Module:
        built.append(castiron.compile(*args, **kwargs))
        return built[-1]

    monkeypatch.setattr(_backend, "compile", compile_and_record)
    torch._dynamo.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("error", castiron.FallbackWarning)
        yield built


class Broken(nn.Module):
    """Python decides between its two halves."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(16, 32)
        self.norm = nn.LayerNorm(32)
        self.second = nn.Linear(32, 8)

    def forward(self, x: Tensor) -> tuple[Tensor, int]:
        hidden = self.norm(self.first(x))
        torch._dynamo.graph_break()
        return self.second(hidden).reshape(x.shape[0] * 2, -1), hidden.shape[0] + 1


@torch.no_grad()
def test_dynamic_shapes_and_graph_breaks(device: str, engines: list[castiron.Module]) -> None:
    model = Broken().to(device)
    fast = torch.compile(model, backend="castiron", dynamic=True)
    for batch in (3, 5, 64):
        x = torch.randn(batch, 16, device=device)
        assert_close(fast(x), model(x))
    assert len(engines) == 2


@torch.inference_mode()
def test_numbers_that_change(device: str, engines: list[castiron.Module]) -> None:
    def step(cache: Tensor, position: int, scale: float) -> Tensor:
        return cache[:position].sum(0) * scale + position

    fast = torch.compile(step, backend="castiron")
    cache = torch.randn(16, 4, device=device)
    for position, scale in [(2, 0.5), (3, 0.5), (7, 0.5), (9, 0.5), (9, 1.5), (9, 2.5)]:
        assert_close(fast(cache, position, scale), step(cache, position, scale))
    assert len(engines) == 4


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_sees_new_weights_and_writes_buffers(
    device: str, engines: list[castiron.Module], freeze: bool
) -> None:
    class Counting(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            self.calls.add_(1)
            return super().forward(x) * self.calls

    model = Counting(16, 16, device=device)
    model.register_buffer("calls", torch.zeros((), device=device))
    fast = torch.compile(model, backend="castiron", options={"freeze": freeze})
    x = torch.randn(4, 16, device=device)
    updates = [
        lambda: None,
        lambda: model.weight.mul_(2),
        lambda: model.load_state_dict({"bias": torch.ones(16)}, strict=False),
        lambda: setattr(model, "bias", nn.Parameter(torch.randn(16, device=device))),
        lambda: freeze or model.weight.data.add_(1),
    ]
    for update in updates:
        update()
        eager = copy.deepcopy(model)
        assert_close(fast(x), eager(x))
    assert model.calls == len(updates)
    assert len(engines) == 1 + freeze  # The first frozen engine shows that `calls` is written.
    assert len(engines[-1].report().data["weights"]) == 2 * freeze


def test_gradients_come_from_pytorch_with_one_warning(device: str, engines: list[castiron.Module]) -> None:
    model = Broken().to(device)
    eager = copy.deepcopy(model)
    fast = torch.compile(model, backend="castiron")
    x = torch.randn(4, 16, device=device)
    with pytest.warns(castiron.FallbackWarning, match="needs gradients") as caught:  # noqa: PT031
        for each in (fast, eager, fast, eager):
            each(x)[0].square().sum().backward()
    assert [each.category for each in caught].count(castiron.FallbackWarning) == 1
    assert_close([each.grad for each in model.parameters()], [each.grad for each in eager.parameters()])
    assert not engines

    with torch.no_grad():
        assert_close(fast(x), eager(x))
    assert len(engines) == 2


def test_no_grad_inside_the_function(device: str, engines: list[castiron.Module]) -> None:
    layer = nn.Linear(4, 4, device=device)

    def infer(x: Tensor) -> Tensor:
        with torch.no_grad():
            return layer(x)

    x = torch.randn(2, 4, device=device)
    result = torch.compile(infer, backend="castiron")(x)
    assert_close(result, infer(x))
    assert (len(engines), result.requires_grad, torch.is_grad_enabled()) == (1, False, True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_and_strides_cross_graph_breaks(device: str, dynamic: bool) -> None:
    def run(x: Tensor) -> tuple[Tensor, ...]:
        row, same = x[1], x.mul_(2)
        whole = x.mT + 1
        left, right = whole.split([1, whole.shape[1] - 1], 1)
        turned = x.sin().mT
        torch._dynamo.graph_break()
        row.add_(1)
        right.neg_()
        torch._dynamo.graph_break()
        same[0] = 7
        return whole, left, turned.mT.view(-1)

    fast = torch.compile(run, backend="castiron", dynamic=dynamic)
    for rows in (5, 7) if dynamic else (5,):
        ours = torch.randn(rows + 1, 3, device=device)
        theirs = ours.clone()
        assert_close(fast(ours[1:]), run(theirs[1:]), check_stride=True)
        assert_close(ours, theirs)


def test_what_cannot_be_compiled_runs_in_pytorch_or_raises(device: str) -> None:
    def bits(x: Tensor) -> Tensor:
        return x.add_(1).view(torch.int32)

    x = torch.zeros(4, device=device)
    with pytest.warns(castiron.FallbackWarning, match="a graph will run in PyTorch"):
        torch.compile(bits, backend="castiron")(x).zero_()
    assert not x.any()
    with pytest.raises(castiron.Error, match="is a view of"):
        torch.compile(bits, backend="castiron", options={"strict": True})(x)
    with pytest.raises(RuntimeError, match="'fast' is not an option"):
        torch.compile(bits, backend="castiron", options={"fast": True})(x)


def test_a_write_to_one_of_two_aliases(device: str) -> None:
    fast = torch.compile(lambda a, b: a.add_(1) + b, backend="castiron")
    x = torch.zeros(5, device=device)
    assert fast(x[:4].clone(), x[1:].clone()).tolist() == [1, 1, 1, 1]
    with pytest.warns(castiron.FallbackWarning, match="overlaps"):
        assert fast(x[:4], x[1:]).tolist() == [2, 2, 2, 1]


def test_a_function_transform_runs_in_pytorch(cpu_target: Target) -> None:
    x = torch.randn(4, 3)
    with pytest.warns(castiron.FallbackWarning, match="a graph will run in PyTorch"):
        assert_close(torch.compile(lambda x: torch.vmap(torch.sin)(x), backend="castiron")(x), x.sin())


def test_an_int_that_export_fixes(cpu_target: Target, engines: list[castiron.Module]) -> None:
    """Dynamo lets an int be negative, and export does not."""
    fast = torch.compile(lambda x, n: x + n, backend="castiron", dynamic=True)
    for n in (3, 0, -2, 5):
        assert fast(torch.zeros(2), n).tolist() == [n, n]
    assert len(engines) == 2
