"""Corrects what PyTorch 2.11 records, while tracing, for some ops whose sizes depend on data.

It gives `unique`'s inverse and counts, and `bincount`'s result, the input's dtype; mistakes a negative `dim`
in `unique_consecutive`; and bounds `masked_select` by the size of its input before broadcasting.
Everything traced after them would inherit the mistake.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._subclasses.fake_impls import op_implementations_dict

aten = torch.ops.aten
Fake = Callable[..., Any]


def _unique(original: Fake, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    values, *positions = original(*args, **kwargs)
    return values, *(each.new_empty(each.shape, dtype=torch.int64) for each in positions)


def _unique_consecutive(
    original: Fake,
    mode: Any,
    op: Any,
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> tuple[Tensor, ...]:
    axis = None if dim is None else dim % max(x.ndim, 1)
    return _unique(original, mode, op, x, return_inverse, return_counts, axis)


def _bincount(
    original: Fake, mode: Any, op: Any, bins: Tensor, weights: Tensor | None = None, minlength: int = 0
) -> Tensor:
    totals: Tensor = original(mode, op, bins, weights, minlength)
    if weights is None:
        return totals.new_empty(totals.shape, dtype=torch.int64)
    dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
    return totals.new_empty(totals.shape, dtype=dtype)


def _masked_select(original: Fake, mode: Any, op: Any, x: Tensor, mask: Tensor) -> Any:
    return original(mode, op, x.new_empty(torch.broadcast_shapes(x.shape, mask.shape)), mask)


_CORRECTIONS: dict[Any, Fake] = {
    aten._unique2.default: _unique,
    aten.unique_dim.default: _unique,
    aten.unique_consecutive.default: _unique_consecutive,
    aten.bincount.default: _bincount,
    aten.masked_select.default: _masked_select,
}
_CORRECTED = {op: partial(correct, op_implementations_dict[op]) for op, correct in _CORRECTIONS.items()}


def corrected_fakes() -> AbstractContextManager[Any]:
    return patch.dict(op_implementations_dict, _CORRECTED)
