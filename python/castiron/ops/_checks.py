"""Checks of an operator's arguments. Each error names the argument."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from castiron._native import Error

FLOATS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
INDICES = (torch.int32, torch.int64)


def require(holds: bool, message: Callable[[], str]) -> None:
    """The message is a function, because printing a symbolic size would fix its value."""
    if not holds:
        raise Error(message())


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    require(
        value in choices,
        lambda: f"'{name}' must be one of {', '.join(map(repr, choices))}, but is {value!r}.",
    )


def require_tensor(
    name: str,
    tensor: Tensor | None,
    *,
    shape: Sequence[int | None] | None = None,
    dtypes: Collection[torch.dtype] | None = None,
) -> None:
    """An absent tensor passes. None in `shape` stands for any size."""
    if tensor is None:
        return
    if dtypes is not None and tensor.dtype not in dtypes:
        raise Error(f"'{name}' must have dtype {' or '.join(map(str, dtypes))}, but has {tensor.dtype}.")
    if shape is None:
        return
    if tensor.dim() != len(shape) or any(
        wanted is not None and size != wanted for size, wanted in zip(tensor.shape, shape, strict=True)
    ):
        wanted_text = ", ".join("any" if size is None else str(size) for size in shape)
        raise Error(f"'{name}' must have shape [{wanted_text}], but has {list(tensor.shape)}.")
