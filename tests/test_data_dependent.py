"""Sizes and Python numbers that come from the elements of tensors, or from the caller."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn
from torch.export import Dim

import castiron
from support import Target, as_module, assert_same_bits, check, runnable

DYNAMIC = Dim.DYNAMIC


def test_masks_select_any_number_of_elements(target: Target) -> None:
    def forward(x: Tensor, rows: Tensor) -> Any:
        positive = x[x > 0]
        return (
            x.nonzero(),
            torch.where(x > 0),
            x[rows],
            x.T[:, rows],
            x.masked_select(rows[:, None]),
            x[0].masked_select(x > 0),
            positive.sum() + positive.shape[0],
            torch.cat([positive, x[0], positive * 2]),
            F.pad(x[rows], (0, 0, 1, 1)),
            x[rows].T @ x[rows],
            torch.nonzero_static(x > 0, size=7, fill_value=-2),
            x[0, 0].nonzero(),
        )

    sparse = randn(6, 4) * (randn(6, 4) > 0)
    check(
        target,
        forward,
        (sparse, randn(6) > 0),
        (torch.zeros(3, 4), torch.zeros(3, dtype=torch.bool)),
        (torch.rand(300, 4) + 1, torch.ones(300, dtype=torch.bool)),
        (sparse[:1], torch.tensor([True])),
        dynamic_shapes=({0: Dim("rows")}, {0: Dim("rows")}),
    )


def test_unique(target: Target) -> None:
    def forward(x: Tensor) -> Any:
        return (
            x.unique(),
            x.unique(return_inverse=True, return_counts=True),
            x.unique(dim=0, return_inverse=True, return_counts=True),
            x.unique_consecutive(return_inverse=True, return_counts=True),
            x.unique_consecutive(dim=-2, return_counts=True),
            torch.cat([x, x.flip(1), x], 1).unique(dim=1, return_counts=True),
            x[x > 1].float().unique(),
            x.half().unique(return_counts=True)[1] * 2,
        )

    calls = [torch.randint(-1, 3, (rows, 2)) for rows in (9, 1, 200)]
    check(target, forward, *calls, torch.zeros(5, 2, dtype=torch.int64), dynamic_shapes=({0: Dim("rows")},))


def test_unique_in_a_program_that_the_user_exported(cpu_target: Target) -> None:
    def forward(x: Tensor) -> Any:
        return x.unique(return_inverse=True, return_counts=True)

    x = torch.tensor([2.5, -1, 2.5, 0])
    assert_same_bits(
        castiron.compile(torch.export.export(as_module(forward), (x,)), strict=True)(x), forward(x)
    )


def test_counts_and_repeats(target: Target) -> None:
    def forward(x: Tensor, counts: Tensor) -> Any:
        return (
            x.repeat_interleave(counts, dim=0),
            x.repeat_interleave(counts[:1]),
            torch.repeat_interleave(counts),
            counts.bincount(),
            counts.bincount(minlength=3),
            counts.int().bincount(x[:, 0]) * 2,
            counts[counts > 0].bincount(),
        )

    calls = [(randn(4, 3), torch.tensor(counts)) for counts in ([1, 0, 5, 2], [0, 0, 0, 0], [3, 3, 0, 0])]
    compiled = check(target, forward, *calls)
    if not target.is_gpu:
        with pytest.raises(castiron.Error, match="out of range"):
            compiled(randn(4, 3), torch.tensor([2, -1, 1, 1]))


def test_items(target: Target) -> None:
    def forward(x: Tensor, count: Tensor, flag: Tensor) -> Any:
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        first = x[0, 0].item()
        parts = x.split([n, x.shape[0] - n])
        tensors = (x[:n] * first, x.new_ones(2 * n + 1), x * flag.item(), parts, x[n % 3], x + n // 2)
        return tensors, n - 7, first > 0, flag.item(), math.trunc(first * 8), first / 2

    x = torch.arange(15.0).view(5, 3) / 4 - 1
    check(target, forward, *[(x * (1 - n), torch.tensor(n), torch.tensor(n > 2)) for n in (2, 0, 5)])


def test_an_item_may_be_a_negative_index(target: Target) -> None:
    def forward(x: Tensor, index: Tensor) -> Any:
        i = index.item()
        return x[i], x[:i], x[i:]

    check(target, forward, *[(randn(6, 2), torch.tensor(index)) for index in (1, -2, 0)])


def test_a_float_item_does_not_wait_for_the_device(target: Target) -> None:
    compiled = check(target, lambda x: x / (x.amax().item() + 1), randn(8), randn(8))
    assert not compiled.report().stages


def test_assertions_on_data_are_checked(target: Target) -> None:
    def forward(x: Tensor, count: Tensor) -> Tensor:
        torch._assert_async(x.sum() < 100, "the sum is too large")
        positive = x[x > 0]
        torch._check(positive.shape[0] == 2)
        n = count.item()
        torch._check(n % 2 == 0)
        return positive + x[:2] + n

    def on_target(*values: Any) -> tuple[Tensor, ...]:
        return tuple(torch.tensor(value, device=target.device) for value in values)

    compiled = runnable(target, forward, on_target([1.0, -1, 2], 4))
    assert compiled(*on_target([1.0, -1, 2], 4)).tolist() == [6, 5]
    for arguments, message in [
        (([100.0, -1, 2], 4), "the sum is too large"),
        (([1.0, 1, 2], 4), "index = 3"),
        (([1.0, -1, 2], 3), "item = 3"),
    ]:
        with pytest.raises(castiron.Error, match=message):
            compiled(*on_target(*arguments))
    assert compiled(*on_target([-1.0, 1, 2], 0)).tolist() == [0, 3]


class Experts(nn.Module):
    """Each expert takes the tokens that chose it, which may be none."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(16, 16)
        self.experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))

    def forward(self, x: Tensor, choices: Tensor) -> Any:
        x = self.embed(x).relu()
        return [expert(x[choices == i]).softmax(-1) for i, expert in enumerate(self.experts)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_work_before_a_read_is_done_once(target: Target, dtype: torch.dtype, tmp_path: Path) -> None:
    calls = [(randn(40, 16, dtype=dtype), torch.randint(experts, (40,))) for experts in (3, 1, 2)]
    compiled = check(target, Experts().to(dtype), *calls)
    report = compiled.report()
    steps = [step for plans in (*report.stages, report.plans) for step in plans[0].steps]
    assert sum("matmul" in step.kind and "linear" in step.label.split(", ") for step in steps) == 1
    assert "wait for the device" in str(report)

    if target.can_run:
        compiled.save(tmp_path / "experts.iron")
        inputs = [tensor.to(target.device) for tensor in calls[2]]
        assert_same_bits(castiron.load(tmp_path / "experts.iron")(*inputs), compiled(*inputs))


def test_reading_the_device_refuses_capture(gpu_target: Target) -> None:
    compiled = runnable(gpu_target, lambda x: x.nonzero(), torch.ones(4))
    x = torch.ones(4, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add_(1)
        with pytest.raises(castiron.Error, match=r"'nonzero' reads a value from the device"):
            compiled(x)


def test_integer_inputs_and_outputs(target: Target) -> None:
    def forward(x: Tensor, count: int) -> Any:
        return x * count, torch.arange(count, device=x.device), count + x.shape[0], x.shape[0] > 3

    calls = [(randn(rows), count) for rows, count in [(4, 5), (4, 9), (2, 9)]]
    compiled = check(target, forward, *calls, dynamic_shapes=({0: DYNAMIC}, DYNAMIC))
    if target.can_run:
        x = randn(4, device=target.device)
        with pytest.raises(castiron.Error, match="input 'count' must be an int"):
            compiled(x, 2.0)
        with pytest.raises(castiron.Error, match="input 'count' is -1"):
            compiled(x, -1)


def test_sizes_that_are_rounded_floats(target: Target) -> None:
    def forward(x: Tensor) -> Any:
        n = x.shape[0]
        return [x.new_ones(size) for size in (math.ceil(n / 4), math.floor(n / 3), torch.sym_int(n * 0.75))]

    compiled = check(target, forward, randn(16), randn(13), randn(9), dynamic_shapes=({0: Dim.AUTO},))
    assert not compiled.report().stages
