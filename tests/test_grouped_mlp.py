"""grouped_mlp and grouped_linear, called eagerly: results, gradients and errors."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from torch import Tensor

import castiron
import expert_references as plain
from castiron import ops
from expert_arguments import COUNTS, SPARE_ROWS, mlp_arguments
from operator_support import call, calling, judge, on_target, randn, results_and_gradients
from support import Target, assert_same_bits


@pytest.mark.parametrize(
    ("biases", "options"),
    [
        (False, {}),
        (True, {"scale_bias": True, "glu_interleave_size": 32}),
        (True, {"activation": "geglu", "glu_interleave_size": 1, "glu_clamp_min": -2, "glu_clamp_max": 3}),
        (False, {"activation": "situ"}),
        (False, {"activation": "srelu"}),
        (True, {"activation": "srelu", "tanh_clamp_scale": 2}),
    ],
    ids=["swiglu", "interleaved", "geglu", "situ", "srelu", "clamped-srelu"],
)
def test_activations(target: Target, biases: bool, options: dict[str, Any]) -> None:
    parts = 1 if options.get("activation") == "srelu" else 2
    judge(target, ops.grouped_mlp, plain.grouped_mlp, *mlp_arguments(parts=parts, biases=biases), **options)


@pytest.mark.parametrize("recipe", ["mxfp8", "nvfp4"])
def test_recipes(target: Target, recipe: str) -> None:
    judge(target, ops.grouped_mlp, plain.grouped_mlp, *mlp_arguments((*COUNTS, 33), (64, 128)), recipe=recipe)


@pytest.mark.parametrize("counts", [(1, 0, 0, 0, 0, 0, 0), (0, 0, 0, 0, 0, 0, 700), (0,) * 7])
@pytest.mark.parametrize("spare_rows", [0, 130])
def test_routings(target: Target, counts: tuple[int, ...], spare_rows: int) -> None:
    judge(target, ops.grouped_mlp, plain.grouped_mlp, *mlp_arguments(counts, spare_rows=spare_rows))


@pytest.mark.parametrize(
    ("dtype", "inputs", "outputs"), [(torch.float16, 21, 35), (torch.float32, 300, 6), (torch.float64, 5, 3)]
)
def test_linear_in_other_dtypes_and_widths(
    target: Target, dtype: torch.dtype, inputs: int, outputs: int
) -> None:
    x = randn(sum(COUNTS) + SPARE_ROWS, inputs, dtype=dtype)
    weight, bias = randn(len(COUNTS), outputs, inputs, dtype=dtype), randn(len(COUNTS), outputs, dtype=dtype)
    judge(
        target,
        ops.grouped_linear,
        plain.grouped_linear,
        x,
        torch.tensor(COUNTS, dtype=torch.int32),
        weight,
        bias,
    )


def test_lists_and_inference_give_the_same_bits(target: Target) -> None:
    x, counts, probs, w1, w2 = mlp_arguments()
    training = call(target, ops.grouped_mlp, x, counts, probs, list(w1), list(w2))
    with torch.no_grad():
        assert_same_bits(call(target, ops.grouped_mlp, x, counts, probs, w1, w2), training)


def test_quantized_operands(target: Target) -> None:
    x, counts, _, weight, _ = mlp_arguments(spare_rows=0)

    def on_quantized(function: Any, expand: bool) -> Any:
        def run(x: Tensor, counts: Tensor) -> Tensor:
            stack = ops.quantize(weight.to(x.device), "mxfp4")
            return function(x, counts, stack.dequantize().to(x.dtype) if expand else stack)

        return run

    judge(
        target, on_quantized(ops.grouped_linear, False), on_quantized(plain.grouped_linear, True), x, counts
    )


def test_bad_counts_are_clamped(target: Target) -> None:
    x, _, probs, w1, w2 = on_target(target, mlp_arguments(spare_rows=0))

    def run(*counts: int) -> list[Tensor]:
        with calling(target):
            return results_and_gradients(
                ops.grouped_mlp, (x, torch.tensor(counts).to(x.device), probs, w1, w2), {}
            )

    assert_same_bits(
        run(-5, 100, -(2**63), 2**63 - 1, 2**63 - 1, 7, 0), run(0, 100, 0, len(x) - 100, 0, 0, 0)
    )


def test_an_expert_is_not_harmed_by_its_neighbours(target: Target) -> None:
    x, counts, probs, w1, w2 = on_target(target, mlp_arguments())
    with calling(target):
        clean = results_and_gradients(ops.grouped_mlp, (x, counts, probs, w1, w2), {})
        x.data[COUNTS[1]] = torch.nan  # the only row of expert 2
        spoilt = results_and_gradients(ops.grouped_mlp, (x, counts, probs, w1, w2), {})
    others = [0, 1, 3, 4, 5, 6]
    assert_same_bits([dw[others] for dw in spoilt[-2:]], [dw[others] for dw in clean[-2:]])
    assert spoilt[-1][2].isnan().all()


def test_a_training_step_is_captured(gpu_target: Target) -> None:
    x, counts, probs, w1, w2 = on_target(gpu_target, mlp_arguments(spare_rows=0))

    def step() -> tuple[Tensor, ...]:
        leaves = [each.detach().requires_grad_() for each in (x, probs, w1, w2)]
        y = ops.grouped_mlp(leaves[0], counts, *leaves[1:])
        return y.detach(), *torch.autograd.grad(y.square().sum(), leaves)

    with ops.portable(gpu_target.portable):
        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = step()
        counts.copy_(torch.tensor((200, 0, 0, 17, 128, 0, 5)))
        graph.replay()
        assert_same_bits(captured, step())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(2, 3, 8)}, r"'x' must have shape \[any, any\]"),
        ({"x": torch.zeros(6, 8, dtype=torch.int32)}, "'x' must have dtype"),
        ({"split_sizes": torch.zeros(2)}, "'split_sizes' must have dtype"),
        ({"split_sizes": torch.tensor([1, 2, 3])}, r"'w1' must have shape \[3, any, 8\]"),
        ({"probs": torch.zeros(5)}, r"'probs' must have shape \[6\]"),
        ({"w1": torch.zeros(2, 7, 8)}, "'w1' must have an even number"),
        ({"w2": torch.zeros(2, 8, 4).half()}, "'w2' must have dtype torch.float32"),
        ({"w2": [torch.zeros(8, 4), torch.zeros(8, 5)]}, r"'w2\[1\]' must have shape \[8, 4\]"),
        ({"b1": torch.zeros(2, 4)}, r"'b1' must have shape \[2, 8\]"),
        ({"activation": "gelu"}, "'activation' must be one of"),
        ({"geglu_alpha": 1}, "'geglu_alpha' is not an option of swiglu"),
        ({"activation": "situ", "situ_beta1": 0}, "'situ_beta1' must be positive"),
        ({"glu_interleave_size": 3}, "'glu_interleave_size' must divide the 4 gates"),
        ({"scale_bias": True}, "'scale_bias' needs a 'b2'"),
        ({"recipe": "fp8"}, "'recipe' must be one of"),
    ],
)
def test_errors_name_the_argument(change: dict[str, Any], message: str) -> None:
    valid = {
        "x": torch.zeros(6, 8),
        "split_sizes": torch.tensor([2, 4]),
        "probs": torch.zeros(6),
        "w1": torch.zeros(2, 8, 8),
        "w2": torch.zeros(2, 8, 4),
    }
    with pytest.raises(castiron.Error, match=message):
        ops.grouped_mlp(**valid | change)


def test_a_second_derivative_is_refused(cpu_target: Target) -> None:
    arguments = mlp_arguments()
    with pytest.raises(castiron.Error, match="no second derivative"):
        torch.autograd.grad(ops.grouped_mlp(*arguments).sum(), arguments[0], create_graph=True)
