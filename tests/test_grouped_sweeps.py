"""The grouped MLP at sizes, and in combinations of options, that only a GPU has the time for."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from torch import Tensor

import expert_references as plain
from castiron import ops
from expert_arguments import COUNTS, mlp_arguments
from operator_support import judge, on_target, randn
from support import Target

OPTIONS: dict[str, dict[str, Any]] = {
    "runs-of-2": {"glu_interleave_size": 2},
    "runs-of-4": {"glu_interleave_size": 4, "scale_bias": True},
    "runs-of-16": {"glu_interleave_size": 16},
    "deepseek": {
        "activation": "geglu",
        "geglu_alpha": 1,
        "linear_offset": 0,
        "glu_clamp_min": -10,
        "glu_clamp_max": 10,
    },
    "situ": {"activation": "situ", "situ_beta1": 2, "situ_beta2": 3, "glu_interleave_size": 64},
    "mxfp8": {"recipe": "mxfp8", "activation": "geglu", "glu_interleave_size": 32, "scale_bias": True},
    "mxfp8_e5m2": {"recipe": "mxfp8_e5m2", "activation": "situ"},
    "mxfp4": {"recipe": "mxfp4", "glu_interleave_size": 1},
    "nvfp4": {"recipe": "nvfp4", "activation": "srelu", "scale_bias": True},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_options_with_biases(gpu_target: Target, name: str) -> None:
    arguments = mlp_arguments(parts=1 if OPTIONS[name].get("activation") == "srelu" else 2, biases=True)
    judge(gpu_target, ops.grouped_mlp, plain.grouped_mlp, *arguments, **OPTIONS[name])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_other_dtypes_without_probabilities(gpu_target: Target, dtype: torch.dtype) -> None:
    x, counts, _, *weights = mlp_arguments(biases=True, dtype=dtype)
    judge(gpu_target, ops.grouped_mlp, plain.grouped_mlp, x, counts, None, *weights)


def test_linear_under_a_recipe(gpu_target: Target) -> None:
    x, counts, _, weight, _ = mlp_arguments()
    bias = randn(len(COUNTS), weight.shape[1])
    judge(gpu_target, ops.grouped_linear, plain.grouped_linear, x, counts, weight, bias, recipe="mxfp8")


@pytest.mark.parametrize("widths", [(1280, 1280), (264, 200), (30, 7)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_tiles(gpu_target: Target, widths: tuple[int, int], is_transposed: bool) -> None:
    """Each block has several tiles, and the weights lie either way."""
    x, counts, probs, w1, w2, b1, b2 = mlp_arguments((2500, 0, 3, 4000, 129, 1900), widths, biases=True)
    if is_transposed:
        w1, w2 = (weight.detach().mT.contiguous().mT.requires_grad_() for weight in (w1, w2))
    judge(gpu_target, ops.grouped_mlp, plain.grouped_mlp, x, counts, probs, w1, w2, b1, b2)


@pytest.mark.parametrize("recipe", [None, "mxfp8", "nvfp4"])
@pytest.mark.parametrize("bias", ["none", "plain", "scaled"])
@pytest.mark.parametrize("activation", ["swiglu", "geglu", "srelu", "situ"])
def test_gradients_repeat_beside_other_work(
    hopper: Target, activation: str, bias: str, recipe: str | None
) -> None:
    on_target(hopper, ())
    with torch.device("cuda"):
        parts = 1 if activation == "srelu" else 2
        arguments = mlp_arguments(
            (1024,) * 16, (2048, 2048), parts=parts, biases=bias != "none", spare_rows=0
        )
        dy, noise = torch.randn_like(arguments[0]), torch.randn(2048, 2048, dtype=torch.bfloat16)
    inputs = [each for each in arguments if each.requires_grad]
    other_stream = torch.cuda.Stream()

    def run() -> list[Tensor]:
        with torch.cuda.stream(other_stream):
            for _ in range(20):
                noise @ noise
        y = ops.grouped_mlp(*arguments, activation=activation, scale_bias=bias == "scaled", recipe=recipe)
        return [each.view(torch.uint8) for each in (y.detach(), *torch.autograd.grad(y, inputs, dy))]

    first = run()
    for _ in range(20):
        assert all(map(torch.equal, run(), first))
