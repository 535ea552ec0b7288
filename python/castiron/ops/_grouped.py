"""The experts of a mixture: layers with a weight for each group of rows."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from castiron.ops._activations import constants_of
from castiron.ops._checks import require, require_tensor
from castiron.ops._grouped_operators import MlpOptions, MlpTensors, linear_op, mlp_op
from castiron.ops._quantize import QuantizedTensor
from castiron.ops._wgrad import Operand

Stack = Operand | Sequence[Operand]


def grouped_linear(
    x: Operand, split_sizes: Tensor, weight: Stack, bias: Stack | None = None, *, recipe: str | None = None
) -> Tensor:
    """`x @ weight[e].T + bias[e]` for the rows of each expert `e`. Rows after the last expert's give zero.

    Args:
        x: (rows, in), sorted by expert.
        split_sizes: (experts,), how many rows each has. It stays on the device.
        weight, bias: (experts, out, in) and (experts, out), or a list with each expert's.
        recipe: A format to which both operands of every matmul, forward and backward, are quantised.
    """
    tokens = _plain("x", x)
    y: Tensor = linear_op(
        tokens, split_sizes, _plain("weight", weight, tokens.dtype), _optional("bias", bias), recipe
    )
    return y


def grouped_mlp(
    x: Operand,
    split_sizes: Tensor,
    probs: Tensor | None,
    w1: Stack,
    w2: Stack,
    b1: Stack | None = None,
    b2: Stack | None = None,
    *,
    activation: str = "swiglu",
    glu_interleave_size: int | None = None,
    scale_bias: bool = False,
    recipe: str | None = None,
    **activation_options: float | None,
) -> Tensor:
    """`(probs * activation(x @ w1[e].T + b1[e])) @ w2[e].T + b2[e]` for the rows of each expert `e`.

    `grouped_linear` describes the tensors, and `recipe`.

    Args:
        probs: (rows,), in any float dtype.
        activation: "swiglu", "geglu", "situ", or "srelu", which alone has no gate.
        glu_interleave_size: So many gates alternate with as many of their partners among `w1`'s outputs.
            By default the gates are the first half.
        scale_bias: Multiplies `b2` by `probs` too.
        activation_options: `geglu_alpha`, `linear_offset`, `glu_clamp_min` and `glu_clamp_max` for "geglu";
            `situ_beta1` and `situ_beta2` for "situ"; `tanh_clamp_scale` for "srelu".
    """
    tensors = mlp_tensors(x, split_sizes, probs, w1, w2, b1, b2)
    constants = constants_of(activation, activation_options)
    options = MlpOptions(activation, constants, glu_interleave_size, scale_bias, recipe)
    return run_mlp(tensors, options)


def run_mlp(tensors: MlpTensors, options: MlpOptions) -> Tensor:
    trains = torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)
    y: Tensor = mlp_op(*tensors, *options, trains)[0]
    return y


def mlp_tensors(
    x: Operand,
    split_sizes: Tensor,
    probs: Tensor | None,
    w1: Stack,
    w2: Stack,
    b1: Stack | None,
    b2: Stack | None,
) -> MlpTensors:
    tokens = _plain("x", x)
    weights = _plain("w1", w1, tokens.dtype), _plain("w2", w2, tokens.dtype)
    return MlpTensors(tokens, split_sizes, probs, *weights, _optional("b1", b1), _optional("b2", b2))


def _plain(name: str, given: Stack, dtype: torch.dtype | None = None) -> Tensor:
    """One tensor, as autocast wants it. One that is quantised becomes `dtype`."""
    if isinstance(given, QuantizedTensor):
        given = given.dequantize(dtype)
    elif not isinstance(given, Tensor):
        require(
            isinstance(given, list | tuple) and len(given) > 0,
            lambda: f"'{name}' must be a tensor, or a list with one for each expert.",
        )
        parts = [_plain(name, part, dtype) for part in given]
        for expert, part in enumerate(parts):
            require_tensor(f"{name}[{expert}]", part, shape=parts[0].shape, dtypes=(parts[0].dtype,))
        given = torch.stack(parts)

    device = given.device.type
    is_cast = device != "meta" and torch.is_autocast_enabled(device) and given.is_floating_point()
    return given.to(torch.get_autocast_dtype(device)) if is_cast and given.dtype != torch.float64 else given


def _optional(name: str, given: Stack | None) -> Tensor | None:
    return None if given is None else _plain(name, given)
