"""Dynamic sizes, size 1 included, and the guards that confine them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, randn
from torch.export import Dim

import castiron
from support import Call, Target, as_module, build, check, runnable

AUTO = Dim.AUTO


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


def test_operators_on_dynamic_sizes(target: Target) -> None:
    def model(x: Tensor, weight: Tensor) -> dict[str, Tensor]:
        batch, length, width = x.shape
        positions = torch.arange(length, device=x.device)
        written = x.clone()
        written[:, -1] = 5
        return {
            "reshape": x.reshape(batch * length, 2, -1),
            "transpose": x.transpose(0, 1).flatten(),
            "slice past the end": x[:, :100] * 2,
            "write to the last": written,
            "cat": torch.cat([x, x[:, :1]], dim=1),
            "repeat": x.repeat(1, 2, 1),
            "flip and roll": x.flip(1).roll(2, 0),
            "pad by a size": F.pad(x, (0, 0, 1, batch)),
            "index": x[:, -1 - positions],
            "tril": (x @ x.mT).tril(),
            "linear": F.linear(x, weight, weight[:, 0]),
            "mean": x.mean((0, 1)),
            "argmax": x.argmax(1),
            "softmax": x.softmax(1),
            "full": torch.full((batch, batch + 1), 0.11, device=x.device),
            "arange from a size": torch.arange(batch, batch + 2 * length, 2, device=x.device),
            "a size as a number": x * length + batch // 2 + torch.sym_max(batch, length),
            "a size as a float": x / math.sqrt(width) / length**0.5 + batch / length,
        }

    weight = randn(3, 4)
    calls = [(randn(batch, length, 4), weight) for batch, length in [(3, 5), (1, 1), (1, 7), (4, 1), (2, 2)]]
    axes = {0: Dim("batch", max=8), 1: Dim("length", max=99)}
    check(target, model, *calls, dynamic_shapes=(axes, None))


def test_a_size_that_export_simplified_is_right_at_one(target: Target) -> None:
    """Export records that `x[:2]` has two rows, since it assumes that `x` has at least that many."""

    def model(x: Tensor) -> tuple[Tensor, ...]:
        return x[:2] * 2, x[:2].mean(0), torch.cat([x[:2], x])

    check(target, model, randn(5, 3), randn(1, 3), randn(2, 3), dynamic_shapes=({0: AUTO},))


def test_sizes_that_are_equal_only_under_a_guard_line_up(target: Target) -> None:
    def model(x: Tensor) -> tuple[Tensor, ...]:
        first, second = x.chunk(2)
        return first + second, torch.stack([first, second]), first.T @ second, x.reshape(2, -1, 3)[0] * first

    compiled = check(target, model, randn(8, 3), randn(4, 3), randn(14, 3), dynamic_shapes=({0: AUTO},))
    if target.can_run:
        with pytest.raises(castiron.Error):
            compiled(randn(7, 3, device=target.device))


def test_derived_sizes(target: Target) -> None:
    def model(odd: Tensor, even: Tensor) -> Tensor:
        return odd[1:] + even

    half = Dim("half", min=2, max=20)
    calls = [(randn(2 * n + 1), randn(2 * n)) for n in (4, 2, 20)]
    compiled = check(target, model, *calls, dynamic_shapes=({0: 2 * half + 1}, {0: 2 * half}))
    if target.can_run:
        for sizes in [(8, 7), (9, 6), (43, 42), (3, 2)]:
            with pytest.raises(castiron.Error):
                compiled(*(randn(size, device=target.device) for size in sizes))


def test_squeeze_refuses_a_size_that_would_change_the_rank(cpu_target: Target) -> None:
    axes = {0: Dim("rows"), 1: Dim("columns")}
    compiled = runnable(cpu_target, lambda x: x.squeeze(1) + 1, randn(3, 4), dynamic_shapes=(axes,))
    assert compiled(randn(1, 2)).shape == (1, 2)
    with pytest.raises(castiron.Error, match=r"x\.shape\[1\] != 1"):
        compiled(randn(3, 1))


class Pair(NamedTuple):
    first: Tensor
    second: Tensor


@pytest.mark.parametrize("strict_export", [False, True])
def test_guards_find_nested_inputs(cpu_target: Target, strict_export: bool) -> None:
    class Model(torch.nn.Module):
        def forward(self, scale: int, batch: dict[str, Any], *rest: Tensor, pair: Pair) -> Tensor:
            tensors = [batch["ids"][1], rest[0], pair.second]
            for tensor, divisor in zip(tensors, (2, 3, 5), strict=True):
                if tensor.shape[0] % divisor != 0:
                    raise ValueError
            return torch.cat(tensors) * scale

    def call(ids: int, rest: int, second: int) -> Call:
        return Call(
            (2, {"ids": [randn(1), randn(ids)]}, randn(rest)), {"pair": Pair(randn(1), randn(second))}
        )

    example = call(4, 6, 10)
    dynamic_shapes = {
        "scale": None,
        "batch": {"ids": [None, {0: AUTO}]},
        "rest": ({0: AUTO},),
        "pair": Pair(None, {0: AUTO}),
    }
    program = torch.export.export(
        Model(), example.args, example.kwargs, dynamic_shapes=dynamic_shapes, strict=strict_export
    )
    compiled = castiron.compile(program, strict=True, target=cpu_target.compile_target)

    valid = call(8, 9, 15)
    torch.testing.assert_close(compiled(*valid.args, **valid.kwargs), Model()(*valid.args, **valid.kwargs))
    for sizes, guard in [((7, 9, 15), "% 2"), ((8, 8, 15), "% 3"), ((8, 9, 16), "% 5")]:
        invalid = call(*sizes)
        with pytest.raises(castiron.Error, match=guard):
            compiled(*invalid.args, **invalid.kwargs)


def test_assertions_in_the_graph_become_guards(cpu_target: Target) -> None:
    def model(x: Tensor) -> Tensor:
        torch._check(x.shape[0] % 3 == 0)
        return x + 1

    program = torch.export.export(
        as_module(model),
        (randn(12),),
        dynamic_shapes=({0: Dim("length")},),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    compiled = castiron.compile(program, strict=True, target=cpu_target.compile_target)
    assert compiled(randn(9)).shape == (9,)
    with pytest.raises(castiron.Error, match="Runtime assertion"):
        compiled(randn(10))


def test_a_guard_that_cannot_be_read_is_refused(cpu_target: Target) -> None:
    def model(x: Tensor) -> Tensor:
        return x + 1 if x.shape[0] ** 0.5 > 2.5 else x - 1

    with pytest.raises(castiron.Error, match="cannot check that guard"):
        build(cpu_target, model, randn(9), dynamic_shapes=({0: AUTO},))
