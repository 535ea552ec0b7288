"""Operators that run in PyTorch, in the middle of an engine."""

from __future__ import annotations

import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn, randn
from torch.export import Dim
from torch.types import Number

import castiron
from support import NO_GPU, Target, as_module, on_device

aten = torch.ops.aten


@torch.library.custom_op("castiron_tests::mix", mutates_args=())
def mix(
    x: Tensor,
    others: list[Tensor],
    mode: str,
    count: int,
    scale: float,
    steps: list[int],
    dtype: torch.dtype,
    bias: Tensor | None = None,
    *,
    negate: bool = False,
) -> tuple[Tensor, Tensor]:
    total = x * count + sum(others) * scale + sum(steps) + (0 if bias is None else bias)
    return (-total if negate else total).to(dtype), getattr(x, mode)().T


@mix.register_fake
def _(x, others, mode, count, scale, steps, dtype, bias=None, *, negate=False):
    return torch.empty_like(x, dtype=dtype), torch.empty_like(x).T


@torch.library.custom_op("castiron_tests::accumulate", mutates_args=("total", "counters"))
def accumulate(total: Tensor, x: Tensor, counters: list[Tensor]) -> None:
    total.add_(x)
    for counter in counters:
        counter.add_(1)


@torch.library.custom_op("castiron_tests::above", mutates_args=())
def above(x: Tensor, limit: Number) -> list[Tensor]:
    if limit < -100:
        raise ValueError("that limit is too low")
    return [x[x > limit], x[x > limit] if limit < 100 else x.clone()]


@above.register_fake
def _(x, limit):
    count = torch.library.get_ctx().new_dynamic_size()
    return [x.new_empty(count), x.new_empty(count)]


def compile_loosely(target: Target, model: Any, example: Any, **options: Any) -> castiron.Module:
    arguments = on_device(example, target.device).args
    model = as_module(model).to(target.device)
    compiled = castiron.compile(
        model, arguments, target=target.compile_target, portable=target.portable, **options
    )
    if not target.can_run:
        pytest.skip(NO_GPU)
    return compiled


def assert_matches(target: Target, compiled: castiron.Module, model: Any, arguments: Any) -> None:
    ours, theirs = (on_device(arguments, target.device).args for _ in range(2))
    with torch.no_grad():
        torch.testing.assert_close((compiled(*ours), ours), (model(*theirs), theirs), atol=1e-5, rtol=1e-5)


class Mixer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Any:
        h = self.linear(x)
        steps = [1, x.shape[0]]
        a, b = mix(
            h, [x, h.relu()], "sin", x.shape[0], 0.5, steps, torch.float64, self.linear.bias, negate=True
        )
        c, _ = mix(x, [x], "cos", 2, 2.5, [], torch.float32)
        return a + h, b * 2, c


def test_a_custom_op_needs_no_registration(target: Target, tmp_path: Path) -> None:
    model = Mixer()
    with pytest.warns(castiron.FallbackWarning, match="castiron_tests.mix.default") as caught:
        compiled = compile_loosely(target, model, randn(3, 4), dynamic_shapes=({0: Dim("rows")},))
    assert sum(issubclass(each.category, castiron.FallbackWarning) for each in caught) == 1
    assert [call.name for call in compiled.report().host_calls] == ["castiron_tests.mix.default"] * 2
    assert "Castiron has no lowering" in str(compiled.report())

    compiled.save(tmp_path / "mixer.iron")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for each in (compiled, castiron.load(tmp_path / "mixer.iron")):
            for rows in (3, 7, 3):
                assert_matches(target, each, model, randn(rows, 4))


class Totals(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.zeros(2, 3))

    def forward(self, x: Tensor, counter: Tensor) -> Any:
        before = self.total * 1
        local = x.exp()
        alias_free = x.exp()
        accumulate(self.total[1], x, [counter, local])
        return before, self.total + 1, local, alias_free


@pytest.mark.filterwarnings("ignore::castiron.FallbackWarning")
def test_a_custom_op_may_write_its_arguments(target: Target) -> None:
    model = Totals()
    compiled = compile_loosely(target, model, (randn(3), torch.zeros(2)))
    for _ in range(3):
        assert_matches(target, compiled, model, (randn(3), randn(2)))

    functional = torch.export.export(
        model, on_device((randn(3), randn(2)), target.device).args
    ).run_decompositions()
    assert_matches(target, castiron.compile(functional), model, (randn(3), randn(2)))


@pytest.mark.filterwarnings("ignore::castiron.FallbackWarning")
def test_a_custom_op_may_choose_its_sizes(target: Target) -> None:
    def forward(x: Tensor, limit: Tensor) -> Tensor:
        first, second = above(x, limit.item())
        return first * second

    compiled = compile_loosely(target, forward, (randn(9), torch.tensor(0.0)))
    x = randn(9, device=target.device)
    with pytest.raises(castiron.Error, match="failed in PyTorch: that limit is too low") as raised:
        compiled(x, x.new_tensor(-200))
    assert isinstance(raised.value.__cause__, ValueError)
    with pytest.raises(castiron.Error, match="fake implementation"):
        compiled(x, x.new_tensor(200))
    for limit in (0.0, 50.0, -50.0):
        assert_matches(target, compiled, forward, (x, torch.tensor(limit)))


KEPT: list[Tensor] = []


@torch.library.custom_op("castiron_tests::keep", mutates_args=())
def keep(x: Tensor) -> Tensor:
    KEPT.append(x)
    return x.clone()


keep.register_fake(torch.empty_like)


def test_a_custom_op_may_keep_its_arguments(target: Target) -> None:
    compiled = compile_loosely(target, lambda x: keep(keep(x) * 2), randn(3), torch_executed_ops=[keep])
    KEPT.clear()
    for value in (1.0, 5.0):
        x = torch.full((3,), value, device=target.device)
        compiled(x)
        x.zero_()
    assert [tensor.tolist() for tensor in KEPT] == [[value] * 3 for value in (1, 2, 5, 10)]


def test_any_op_can_be_forced_into_pytorch(target: Target) -> None:
    def forward(x: Tensor) -> Any:
        y = (x * 2).relu_()
        x[0].add_(y[1])
        return y.max(1), torch.full((2,), 1.5, device=x.device), y.sum()

    forced = [aten.relu_, "aten.max.dim", "torch.ops.aten.full", aten.add_.Tensor]
    with warnings.catch_warnings():
        warnings.simplefilter("error", castiron.FallbackWarning)
        compiled = compile_loosely(target, forward, randn(3, 4), torch_executed_ops=forced)
    assert len(compiled.report().host_calls) == 4
    assert_matches(target, compiled, forward, randn(3, 4))


def test_what_would_be_wrong_or_is_forbidden_is_refused(cpu_target: Target) -> None:
    def write_through_view(x: Tensor) -> Tensor:
        x.t().add_(1)
        return x + 1

    with pytest.raises(castiron.Error, match=r"a view that aten\.t\.default made on the host"):
        compile_loosely(cpu_target, write_through_view, randn(2, 3), torch_executed_ops=["aten.t"])
    with pytest.raises(castiron.Error, match=r"castiron_tests\.mix\.default"):
        compile_loosely(cpu_target, Mixer(), randn(3, 4), strict=True)
    with pytest.raises(castiron.Error, match="strict=True forbids"):
        compile_loosely(cpu_target, Mixer(), randn(3, 4), strict=True, torch_executed_ops=[aten.relu])
    with pytest.raises(castiron.Error, match="not an operator"):
        compile_loosely(cpu_target, Mixer(), randn(3, 4), torch_executed_ops=["aten.no_such_op"])


def test_an_unknown_op_is_decomposed_if_it_can_be(target: Target) -> None:
    def forward(x: Tensor) -> Any:
        return aten.sigmoid_backward(x, x + 1), aten.log_sigmoid_backward(x, x * 2, (-2 * x.abs()).exp())

    options = {"dynamic_shapes": ({0: Dim("rows")},), "strict": True}
    with pytest.raises(castiron.Error, match="sigmoid_backward"):
        compile_loosely(target, forward, randn(3, 4), decompose=False, **options)
    compiled = compile_loosely(target, forward, randn(3, 4), **options)
    x = randn(5, 4, device=target.device)
    torch.testing.assert_close(compiled(x), (x * (x + 1) * -x, x * (x * -2).sigmoid()))


def test_an_op_without_a_decomposition_runs_in_pytorch(target: Target) -> None:
    def forward(x: Tensor) -> Any:
        return torch.fft.rfft(x * 2).abs(), torch.linalg.inv(x @ x.T + torch.eye(3, device=x.device)) + 1

    with pytest.warns(castiron.FallbackWarning, match="fft_rfft"):
        compiled = compile_loosely(target, forward, randn(3, 8))
    assert_matches(target, compiled, forward, randn(3, 8))


class Cached(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cache = nn.Buffer(torch.zeros(64, 8))

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        self.cache.index_copy_(0, position, x)
        return self.cache.sum(0).sin() + self.cache[0]


def test_a_buffer_is_written_by_the_stage_that_first_needs_it(target: Target) -> None:
    model = Cached()
    compiled = compile_loosely(target, model, (randn(1, 8), torch.tensor([0])), torch_executed_ops=[aten.sin])
    assert len(compiled.report().plans[0].steps) == 1
    for position in (3, 0, 63):
        assert_matches(target, compiled, model, (randn(1, 8), torch.tensor([position])))


def test_tensor_parallel_mlp_on_two_ranks(cpu_target: Target) -> None:
    script = Path(__file__).parents[1] / "examples" / "python" / "tensor_parallel.py"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    result = subprocess.run(
        [*launcher, "--nproc-per-node=2", script], capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("matches the whole model") == 2
