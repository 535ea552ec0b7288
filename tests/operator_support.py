"""Calls the fused operators eagerly on a test's target, and judges results and gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from castiron import ops
from support import Target

Function = Callable[..., Any]

# With few elements PyTorch can be nearly exact by luck.
TINY_RESULT = 128


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1.0) -> Tensor:
    """A tensor whose gradient `judge` checks."""
    return (torch.randn(shape) * scale).to(dtype).requires_grad_()


def int32(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def prefix_sums(lengths: list[int]) -> Tensor:
    return int32(list(accumulate(lengths, initial=0)))


def on_target(target: Target, values: Any, widen: bool = False) -> Any:
    if not target.can_run:
        pytest.skip("no GPU")

    def move(tensor: Tensor) -> Tensor:
        dtype = torch.float64 if widen and tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(target.device, dtype, copy=True).requires_grad_(tensor.requires_grad)

    return pytree.tree_map_only(Tensor, move, values)


@contextmanager
def calling(target: Target) -> Iterator[None]:
    """In its deterministic mode PyTorch fills new tensors with NaN, so an element left unwritten shows."""
    torch._C._set_deterministic_algorithms(True)
    try:
        with ops.portable(target.portable):
            yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def call(target: Target, function: Function, *args: Any, **kwargs: Any) -> Any:
    """The results come back on the CPU."""
    args, kwargs = on_target(target, (args, kwargs))
    with calling(target):
        return pytree.tree_map(Tensor.cpu, function(*args, **kwargs))


def results_and_gradients(function: Function, args: Any, kwargs: Any) -> list[Tensor]:
    """The gradients of the results are the same numbers in every dtype and on every device."""
    results = pytree.tree_leaves(function(*args, **kwargs))
    inputs = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor) and x.requires_grad]
    differentiable = [result for result in results if result.requires_grad]
    if not differentiable:
        return results
    generator = torch.Generator().manual_seed(1)
    seeds = [(torch.randint(-64, 64, x.shape, generator=generator) / 32).to(x) for x in differentiable]
    return [*(x.detach() for x in results), *torch.autograd.grad(differentiable, inputs, seeds)]


def judge(target: Target, ours: Function, plain: Function, *args: Any, **kwargs: Any) -> list[Tensor]:
    """Holds each result and gradient to twice the error of `plain`, both measured against float64."""
    arguments = on_target(target, (args, kwargs))
    with calling(target):
        actual = results_and_gradients(ours, *arguments)
    expected = results_and_gradients(plain, *arguments)
    exact = results_and_gradients(plain, *on_target(target, (args, kwargs), widen=True))
    for number, each in enumerate(zip(actual, expected, exact, strict=True)):
        _compare(f"result or gradient {number}", *each, torch.finfo(args[0].dtype).eps)
    return [tensor.cpu() for tensor in actual]


def _compare(name: str, actual: Tensor, plain: Tensor, exact: Tensor, epsilon: float) -> None:
    assert (actual.shape, actual.dtype) == (plain.shape, plain.dtype), name
    for find in (torch.isnan, torch.isposinf, torch.isneginf):
        assert torch.equal(find(actual), find(plain)), f"{name}: {find.__name__} differs"
    finite = plain.isfinite() & exact.isfinite()
    error, plain_error = ((x.double() - exact)[finite].norm().item() for x in (actual, plain))
    # A float32 result has no more than the order of its sums to differ by.
    if actual.numel() > TINY_RESULT:
        epsilon = min(epsilon, torch.finfo(torch.float32).eps)
    limit = 2 * plain_error + 4 * epsilon * exact[finite].norm().item()
    assert error <= limit, f"{name} has an L2 error of {error:.3g}, where PyTorch's is {plain_error:.3g}"
