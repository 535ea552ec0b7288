"""The steps around the experts: sorting tokens by expert, and summing the results back."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from castiron.ops._checks import FLOATS, INDICES, require, require_tensor
from castiron.ops._dispatch import Axis, Dynamic, define_operator

_TOKENS = Axis("tokens", 4096)


class Permuted(NamedTuple):
    """Its first three are what `grouped_mlp` takes, and the last is for `combine`."""

    x: Tensor  # (tokens * choices, width), sorted by expert and then by token
    split_sizes: Tensor  # (experts,), int64
    probs: Tensor | None  # (tokens * choices,)
    rows: Tensor  # (tokens, choices), int64: the row of each choice


def permute(x: Tensor, expert_ids: Tensor, num_experts: int, probs: Tensor | None = None) -> Permuted:
    """Copies each token once for each expert that it chose, and sorts the copies by expert.

    Args:
        x: (tokens, width).
        expert_ids: (tokens, choices). An id outside [0, num_experts), such as -1, is a dropped choice: its
            row comes after the last expert's.
        probs: (tokens, choices).
    """
    require_tensor("x", x, shape=[None, None])
    require_tensor("expert_ids", expert_ids, shape=[x.shape[0], None])
    require_tensor("probs", probs, shape=expert_ids.shape, dtypes=FLOATS)
    rows, split_sizes = sort_op(expert_ids, num_experts)
    if probs is not None:
        probs = permute_op(probs.reshape(-1, 1), rows.view(-1, 1)).view(-1)
    return Permuted(permute_op(x, rows), split_sizes, probs, rows)


def combine(y: Tensor, rows: Tensor) -> Tensor:
    """Sums each token's rows of `y`, in the order of its choices. `rows` is as `permute` gave it."""
    result: Tensor = combine_op(y, rows)
    return result


def _save_rows(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _combine_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
    return combine_op(gradient, *ctx.saved_tensors), None


def _permute_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
    return permute_op(gradient, *ctx.saved_tensors), None


@define_operator("sort_by_expert", dynamic={"expert_ids": {0: _TOKENS}})
def sort_op(expert_ids: Tensor, num_experts: int) -> tuple[Tensor, Tensor]:
    require_tensor("expert_ids", expert_ids, shape=[None, None], dtypes=INDICES)
    require(num_experts > 0, lambda: f"'num_experts' must be positive, but is {num_experts}.")
    rows = expert_ids.new_empty(expert_ids.shape, dtype=torch.int64)
    return rows, rows.new_empty(num_experts)


@define_operator(
    "permute_rows",
    dynamic={"x": {0: _TOKENS}, "rows": {0: _TOKENS}},
    backward=_combine_gradient,
    setup_context=_save_rows,
)
def permute_op(x: Tensor, rows: Tensor) -> Tensor:
    require_tensor("x", x, shape=[None, None], dtypes=FLOATS)
    require_tensor("rows", rows, shape=[x.shape[0], None], dtypes=INDICES)
    return x.new_empty(rows.numel(), x.shape[1])


def _combine_axes(y: Tensor, rows: Tensor) -> Dynamic:
    return {"y": {0: Axis("copies", _TOKENS.typical * rows.shape[1])}, "rows": {0: _TOKENS}}


@define_operator(
    "combine_rows",
    dynamic=_combine_axes,
    backward=_permute_gradient,
    setup_context=_save_rows,
)
def combine_op(y: Tensor, rows: Tensor) -> Tensor:
    require_tensor("rows", rows, shape=[None, None], dtypes=INDICES)
    require_tensor("y", y, shape=[rows.numel(), None], dtypes=FLOATS)
    return y.new_empty(rows.shape[0], y.shape[1])
