"""torch.cond, while_loop, scan and map."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn, randn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import castiron
from support import Target, as_module, on_device, runnable


def compare(
    target: Target, model: nn.Module | Callable[..., Any], *calls: Any, **options: Any
) -> castiron.Module:
    """The referee's dispatch modes cannot look inside these operators, so this compares with eager alone."""
    compiled = runnable(target, model, calls[0], **options)
    eager = torch.export.export(as_module(model), on_device(calls[0], "cpu").args, **options).module()
    for arguments in calls:
        with torch.no_grad():
            expected = eager(*on_device(arguments, "cpu").args)
        actual = compiled(*on_device(arguments, target.device).args)
        torch.testing.assert_close(actual, expected, check_device=False)
    return compiled


class Gate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.left, self.right = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x: Tensor, choice: Tensor) -> Any:
        h = self.first(x).tanh()

        def nested(h: Tensor) -> Any:
            inner = torch.cond(choice > 1, lambda h: h.sin(), lambda h: self.left(h), (h,))
            return inner, h[h > 0]

        y, ragged = torch.cond(choice > 0, nested, lambda h: (self.right(h), h.sum(0)), (h,))
        by_size = torch.cond(x.shape[0] > 3, lambda h: h[-1] * 2, lambda h: h[0] + 1, (h,))
        return y + h.sin(), ragged * 2, by_size


def test_cond(target: Target, tmp_path: Path) -> None:
    calls = [(randn(rows, 8), torch.tensor(choice)) for rows, choice in [(5, 0), (5, 1), (2, 2), (9, 0)]]
    compiled = compare(target, Gate(), *calls, dynamic_shapes=({0: Dim("rows")}, None))
    compiled.save(tmp_path / "gate.iron")
    inputs = on_device(calls[1], target.device).args
    torch.testing.assert_close(castiron.load(tmp_path / "gate.iron")(*inputs), compiled(*inputs))


def test_a_branch_that_is_not_taken_cannot_fail(target: Target) -> None:
    def forward(x: Tensor, index: Tensor) -> Tensor:
        return torch.cond(index[0] < 4, lambda: x[index], lambda: x[:1] * 0, ())

    compare(target, forward, (randn(4), torch.tensor([2])), (randn(4), torch.tensor([77])))


class Iterate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.prepare, self.step = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x: Tensor, limit: Tensor) -> Any:
        offset = self.prepare(x)

        def body(i: Tensor, a: Tensor, b: Tensor) -> Any:
            return i + 1, b.clone(), self.step(a).tanh() + offset

        counted = while_loop(lambda i, a, b: i < limit, body, (torch.zeros_like(limit), x, x * 2))
        by_int = while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, a * i + 1), (0, x))
        return counted, by_int


def test_while_loop(target: Target) -> None:
    calls = [(randn(rows, 8), torch.tensor(limit)) for rows, limit in [(3, 4), (3, 0), (6, 1), (3, 7)]]
    compiled = compare(target, Iterate(), *calls, dynamic_shapes=({0: Dim("rows")}, None))
    labels = [step.label for step in compiled.report().stages[0][0].steps]
    assert any("linear" in label for label in labels), "the invariant is computed before the loop"


def test_scan_and_map(target: Target) -> None:
    def forward(xs: Tensor, start: Tensor) -> Any:
        scale = start.cos()
        last, history = scan(lambda state, x: ((state * scale + x).tanh(), state * x), start, xs)
        return last, history, map_rows(lambda x, scale: x.softmax(0) * scale, xs, scale)

    calls = [(randn(length, 5), randn(5)) for length in (4, 2, 30)]
    compiled = compare(target, forward, *calls, dynamic_shapes=({0: Dim("length")}, None))
    assert "wait for the device" not in str(compiled.report())

    if target.is_gpu:
        inputs = on_device(calls[0], "cuda").args
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = compiled(*inputs)
        inputs[0].normal_()
        graph.replay()
        torch.testing.assert_close(captured, compiled(*inputs))
