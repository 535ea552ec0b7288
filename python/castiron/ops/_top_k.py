"""The indexer's top-k, and what is done to the indices that it gives."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from castiron.ops._checks import FLOATS, INDICES, require, require_choice, require_tensor
from castiron.ops._dispatch import Axis, Dynamic, define_operator


def indexer_top_k(
    input_values: Tensor,
    seq_lens: Tensor,
    top_k: int,
    *,
    next_n: int = 1,
    tie_break: int = 0,
    return_val: bool = True,
    deterministic: bool = True,
) -> Any:
    """The `top_k` greatest of each row's first elements, in the order of their columns.

    Args:
        input_values: [rows, columns].
        seq_lens: [rows / next_n]. The last of each `next_n` rows has this length, each before it one less.
        tie_break: With 0 or 1 the lower column wins a tie, and with 2 the higher.
        deterministic: Has no effect, since the result always is.

    Returns:
        `indices`, int32 [rows, top_k], and with `return_val` the `values`. A short row ends in -1 and -inf.
    """
    indices, values = _top_k(input_values.detach(), seq_lens, top_k, next_n, tie_break)
    return (indices, values) if return_val else indices


def global_indices(indices: Tensor, first_keys: Tensor | int) -> Tensor:
    """Adds `first_keys`, which broadcasts, to each index that is not negative."""
    return torch.where(indices < 0, indices, indices + first_keys).to(indices.dtype)


def compactify(indices: Tensor) -> tuple[Tensor, Tensor]:
    """Moves each row's negative indices to its end. Returns the rows, and how many others each has."""
    is_empty = indices < 0
    order = is_empty.to(torch.uint8).argsort(dim=-1, stable=True)
    return indices.gather(-1, order), (~is_empty).sum(-1, dtype=torch.int32)


def check_selection(top_k: int, tie_break: int) -> None:
    require(top_k >= 0, lambda: f"'top_k' is negative: {top_k}.")
    require_choice("tie_break", tie_break, (0, 1, 2))


def _dynamic(input_values: Tensor, seq_lens: Tensor, top_k: int, next_n: int, tie_break: int) -> Dynamic:
    # Few rows get a kernel of their own, which the bound allows.
    rows = Axis("rows", typical=next_n, most=max(128, next_n))
    columns = Axis("columns", typical=32768, most=2**31 - 1)
    return {"input_values": {0: rows, 1: columns}, "seq_lens": {0: Axis("sequences", typical=1)}}


@define_operator("indexer_top_k", dynamic=_dynamic)
def _top_k(
    input_values: Tensor, seq_lens: Tensor, top_k: int, next_n: int, tie_break: int
) -> tuple[Tensor, Tensor]:
    check_selection(top_k, tie_break)
    require_tensor("input_values", input_values, shape=(None, None), dtypes=FLOATS)
    rows = input_values.shape[0]
    require(
        next_n > 0 and rows % next_n == 0, lambda: f"'next_n' is {next_n}, which does not divide {rows} rows."
    )
    require_tensor("seq_lens", seq_lens, shape=(rows // next_n,), dtypes=INDICES)
    return input_values.new_empty(rows, top_k, dtype=torch.int32), input_values.new_empty(rows, top_k)
