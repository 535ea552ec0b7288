"""The accuracy contract for one result: against a float64 run, its L2 error is at most twice eager's."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from castiron._native import Error

# Eager can be nearly exact by luck, so a caller may allow this many epsilons of the narrowest float besides.
EPSILONS = 4
# A float64 program has no more exact run to be judged by, so it is held this close to eager.
FLOAT64_EPSILONS = 16


class MismatchError(Error):
    """A compiled model disagrees with PyTorch. `node` and `source` say where, if that is known."""

    def __init__(self, message: str, node: str | None = None, source: str | None = None) -> None:
        super().__init__(message)
        self.node = node
        self.source = source


def _grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any, **__: Any) -> Tensor:
    """PyTorch's has no float64 form. What lies after the last group is zero here, and unwritten there."""
    if offs is None:
        return a @ b
    groups = [slice(*ends) for ends in pairwise([0, *offs.tolist()])]
    if a.dim() == 3:
        return _grouped_mm(b.mT, a.mT, offs).mT
    if b.dim() == 2:
        return torch.stack([a[:, group] @ b[group] for group in groups])
    result = a.new_zeros(a.shape[0], b.shape[2])
    for group, matrix in zip(groups, b, strict=True):
        result[group] = a[group] @ matrix
    return result


class Widen(TorchDispatchMode):
    """Makes every float a float64, including those that the model casts or creates."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widen(value: Any) -> Any:
            if isinstance(value, Tensor) and value.is_floating_point():
                return value.double()
            if isinstance(value, torch.dtype) and value.is_floating_point:
                return torch.float64
            return value

        args, kwargs = pytree.tree_map(widen, (args, kwargs or {}))
        if op is torch.ops.aten._grouped_mm.default:
            op = _grouped_mm
        default_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return op(*args, **kwargs)
        finally:
            torch.set_default_dtype(default_dtype)


class FindNarrowestFloat(TorchDispatchMode):
    epsilon = torch.finfo(torch.float64).eps

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        for value in pytree.tree_leaves((args, result)):
            if isinstance(value, Tensor) and value.is_floating_point():
                self.epsilon = max(self.epsilon, torch.finfo(value.dtype).eps)
        return result


def copy_with_strides(tensor: Tensor, widen: bool = False) -> Tensor:
    """Strides decide whether `reshape` aliases, and so what a write reaches."""
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    dtype = torch.float64 if widen and tensor.is_floating_point() else tensor.dtype
    storage = tensor.as_strided((elements,), (1,), 0).to(dtype, copy=True)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def compare(name: str, actual: Any, eager: Any, exact: Any, allowance: float) -> float:
    """Returns the ratio of `actual`'s error to `eager`'s, or raises MismatchError.

    `allowance` is a further error that is permitted, relative to the norm of `exact`.
    """
    if not isinstance(eager, Tensor):
        if type(actual) is not type(eager) or actual != eager:
            raise MismatchError(f"{name} is {actual!r}, but eager's is {eager!r}")
        return 0.0

    for attribute in ("shape", "dtype", "device"):
        ours, theirs = getattr(actual, attribute, None), getattr(eager, attribute)
        if ours != theirs:
            raise MismatchError(f"{name} has {attribute} {ours}, but eager's has {theirs}")
    if not eager.is_floating_point():
        if not torch.equal(actual, eager):
            raise MismatchError(f"{name} is\n{actual}\nbut eager's is\n{eager}")
        return 0.0

    special_values: list[Callable[[Tensor], Tensor]] = [torch.isnan, torch.isposinf, torch.isneginf]
    for find in special_values:
        if not torch.equal(find(actual), find(eager)):
            raise MismatchError(f"{name}: {find.__name__} differs from eager's")

    finite = eager.isfinite() & exact.isfinite()
    truth = exact[finite].double()
    error: float = (actual[finite].double() - truth).norm().item()
    eager_error: float = (eager[finite].double() - truth).norm().item()
    if eager.dtype == torch.float64:
        allowance += FLOAT64_EPSILONS * torch.finfo(torch.float64).eps
    if not error <= 2 * eager_error + allowance * truth.norm().item():
        raise MismatchError(f"{name} has an L2 error of {error:.3g}, where eager's is {eager_error:.3g}")
    return error / eager_error if eager_error else 0.0
