"""Grouped matmuls inside compiled models: which steps they take, and that those are right."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from torch import Tensor
from torch.export import Dim

import castiron
import expert_references as plain
from castiron import ops
from operator_support import call, judge
from support import Target, as_module, build, kinds, runnable

COUNTS = torch.tensor([0, 131, 1, 168])
ROWS = Dim("rows", max=1 << 16)


def randn(*shape: int) -> Tensor:
    return (torch.randn(shape) * shape[-1] ** -0.25).bfloat16()


def kinds_from_the_first_matmul(compiled: castiron.Module) -> list[str]:
    """Those before it only scan the counts, and clear the counter of tiles."""
    return kinds(compiled)[kinds(compiled).index("grouped_matmul") :]


def test_a_mixture_is_native_and_its_activation_an_epilogue(target: Target) -> None:
    def mixture(x: Tensor, expert_ids: Tensor, probs: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        copies, split_sizes, weights, rows = ops.permute(x, expert_ids, 4, probs)
        return ops.combine(ops.grouped_mlp(copies, split_sizes, weights, w1, w2), rows)

    def dense(x: Tensor, expert_ids: Tensor, probs: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
        hidden = plain.activate((x @ w1.mT).flatten(0, 1), "swiglu", None, {}).unflatten(0, (4, -1))
        by_expert = (hidden @ w2.mT).transpose(0, 1)
        return (by_expert.take_along_dim(expert_ids[..., None], 1) * probs[..., None]).sum(1)

    def example(tokens: int) -> tuple[Tensor, ...]:
        return (
            randn(tokens, 64),
            torch.randint(4, (tokens, 2)),
            randn(tokens, 2),
            randn(4, 256, 64),
            randn(4, 64, 128),
        )

    compiled = build(target, mixture, example(50), dynamic_shapes=({0: ROWS},) * 3 + (None, None))
    if target.is_gpu:
        kernels_each = 1 if target.portable else 2  # for short groups, and for long ones
        assert kinds_from_the_first_matmul(compiled) == [*["grouped_matmul"] * 2 * kernels_each, "loop"]
    for tokens in (50, 301):
        judge(target, compiled, dense, *example(tokens))


@pytest.mark.parametrize(
    ("activation", "constants", "interleave"), [("swiglu", [], 32), ("geglu", [1.702, 1.0, -7.0, 7.0], 1)]
)
def test_training_stores_from_the_epilogues(
    hopper: Target, activation: str, constants: list[float], interleave: int
) -> None:
    def step(x: Tensor, counts: Tensor, probs: Tensor, w1: Tensor, w2: Tensor, saved: Tensor) -> Any:
        options, ours = (activation, constants, interleave), torch.ops.castiron
        y, inner = ours.grouped_mlp(x, counts, probs, w1, w2, None, None, *options, False, None, True)
        return inner, ours.grouped_activation_backward(
            y, counts, probs, w2, saved, None, *options, None, True
        )

    arguments = (
        randn(300, 64),
        COUNTS,
        torch.rand(300),
        randn(4, 2048, 64),
        randn(4, 64, 1024),
        randn(300, 2048),
    )
    # The last two add up the epilogue's partial gradients: of the probabilities, and of the bias.
    expected = [*["grouped_matmul"] * 3, "reduction", "sum_groups"]
    assert kinds_from_the_first_matmul(build(hopper, step, arguments)) == expected


@pytest.mark.parametrize("run", [1, 4])
def test_gates_that_alternate_in_short_runs_are_an_epilogue(gpu_target: Target, run: int) -> None:
    """As in gpt-oss, the weights are (experts, in, out)."""

    def gated(inner: Tensor) -> Tensor:
        return plain.activate(inner, "geglu", run, {})

    def model(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        return gated(torch._grouped_mm(x, weights, ends))

    def loops(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        return gated(plain.grouped_linear(x, COUNTS, weights.mT))

    arguments = randn(304, 40), randn(4, 40, 200), COUNTS.cumsum(0).int()
    compiled = build(gpu_target, model, arguments)
    assert kinds_from_the_first_matmul(compiled) == ["grouped_matmul"]
    judge(gpu_target, compiled, loops, *arguments)


def test_a_weight_gradient_accumulates_in_its_epilogue(gpu_target: Target) -> None:
    def accumulate(dy: Tensor, x: Tensor, ends: Tensor, out: Tensor) -> Tensor:
        ops.grouped_wgrad(dy.T, x, ends, out=out, accumulate=True)
        return out.new_empty(0)

    arguments = randn(300, 256), randn(300, 128), COUNTS.cumsum(0), torch.zeros(4, 256, 128)
    compiled = build(gpu_target, accumulate, arguments)
    assert kinds_from_the_first_matmul(compiled) == ["grouped_matmul"]


def test_each_form_of_grouped_mm(target: Target) -> None:
    def model(x: Tensor, weights: Tensor, ends: Tensor) -> tuple[Tensor, ...]:
        gate, up = torch._grouped_mm(x, weights.mT, ends).chunk(2, dim=1)
        by_columns = torch._grouped_mm(weights, x.T, ends)
        return gate.relu() * up, by_columns, torch._grouped_mm(x.T, x, ends)

    def loops(x: Tensor, weights: Tensor, ends: Tensor) -> tuple[Tensor, ...]:
        product = plain.grouped_linear(x, COUNTS, weights)
        gate, up = product.chunk(2, dim=1)
        return gate.relu() * up, product.T, plain.grouped_wgrad(x.T, x, ends)

    arguments = randn(304, 40), randn(4, 48, 40), COUNTS.cumsum(0).int()
    judge(target, runnable(target, model, arguments), loops, *arguments)


def test_grouped_mm_can_be_verified(cpu_target: Target) -> None:
    def model(x: Tensor, weights: Tensor, ends: Tensor) -> tuple[Tensor, ...]:
        pairs = (x, weights.mT), (weights, x.T), (x.T, x)
        return *(torch._grouped_mm(a, b, ends) for a, b in pairs), torch._grouped_mm(weights, weights.mT)

    arguments = randn(304, 40), randn(4, 48, 40), torch.tensor([0, 128, 136, 304], dtype=torch.int32)
    castiron.verify(build(cpu_target, model, arguments), as_module(model), arguments)


def test_a_quotient_that_is_truncated_is_exact(hopper: Target) -> None:
    def model(x: Tensor, weights: Tensor, ends: Tensor, divisors: Tensor) -> Tensor:
        return (torch._grouped_mm(x, weights.mT, ends) / divisors).floor()

    divisors = torch.arange(1, 65).bfloat16()
    weights = torch.zeros(4, 64, 8).bfloat16()
    weights[:, :, 0] = divisors
    arguments = torch.full((300, 8), 3).bfloat16(), weights, COUNTS.cumsum(0).int(), divisors
    assert (call(hopper, runnable(hopper, model, arguments), *arguments) == 3).all()


def test_quantised_operators_are_native(cpu_target: Target) -> None:
    def model(x: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        quantized = ops.quantize(x, "mxfp4", dim=0, offsets=ends, swizzle=True)
        return quantized.dequantize(torch.float32), ops.grouped_wgrad(quantized.mT, quantized, ends)

    x, ends = randn(301, 24), COUNTS.cumsum(0)
    values, gradient = build(cpu_target, model, (x, ends))(x, ends)
    expected = torch.cat(
        [plain.quantize(rows.T, "mxfp4").unscaled.T for rows in x[:300].split([131, 1, 168])]
    )
    assert torch.equal(values[:300], expected)
    torch.testing.assert_close(gradient, plain.grouped_wgrad(values.T, values, ends).bfloat16())


def test_expanding_in_the_kernel_makes_no_copies(
    hopper: Target, monkeypatch: pytest.MonkeyPatch, capfd: Any
) -> None:
    def gradient(data: Tensor, scales: Tensor, ends: Tensor) -> Tensor:
        quantized = ops.QuantizedTensor(data, scales, "mxfp4", dim=0)
        return ops.grouped_wgrad(quantized.mT, quantized, ends)

    monkeypatch.setenv("CASTIRON_DEBUG", "graph")
    data, scales = (torch.zeros(rows, 256, dtype=torch.uint8) for rows in (160, 10))
    assert "grouped_matmul" in kinds(build(hopper, gradient, (data, scales, COUNTS.cumsum(0))))
    graph = capfd.readouterr().err
    assert "uint8[160, 256]" in graph
    assert "[320, 256]" not in graph
