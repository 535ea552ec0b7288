"""Compiles a model for a test's target, and holds it to what PyTorch computes."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

import castiron
from benchmarks.accuracy import Referee
from shared_exports import sharing_export

# The pack's folder, when the tests run from one.
GPU_PACK = os.environ.get("CASTIRON_GPU_PACK")
NO_GPU = "no GPU: compiled for sm_90 without spills, but not run"


@dataclass
class Target:
    """Where a test runs: "cpu", "cuda" or "cuda-portable"."""

    name: str
    left_unrun: bool = False
    builds: int = 0

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @property
    def portable(self) -> bool:
        return self.name == "cuda-portable"

    @property
    def can_run(self) -> bool:
        return not self.is_gpu or torch.cuda.is_available()

    @property
    def device(self) -> str:
        """Where the test's tensors live."""
        return "cuda" if self.is_gpu and self.can_run else "cpu"

    @property
    def compile_target(self) -> str:
        return self.device if self.can_run else "sm_90"


@dataclass
class Call:
    """Arguments with keywords. A plain tuple, or a lone tensor, serves for a call without any."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


Arguments = Call | tuple[Any, ...] | Tensor
Model = nn.Module | Callable[..., Any]


def as_module(model: Model) -> nn.Module:
    if isinstance(model, nn.Module):
        return model
    module = nn.Module()
    module.forward = model  # so that export sees the function's own argument names
    return module


def on_device(arguments: Arguments, device: str) -> Call:
    """A copy of the arguments on `device`, each tensor with its own strides and alignment."""

    def move(tensor: Tensor) -> Tensor:
        elements = tensor.untyped_storage().nbytes() // tensor.element_size()
        storage = tensor.detach().as_strided((elements,), (1,), 0).to(device, copy=True)
        return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    if not isinstance(arguments, Call):
        arguments = Call(arguments if isinstance(arguments, tuple) else (arguments,))
    return Call(*pytree.tree_map_only(Tensor, move, (arguments.args, arguments.kwargs)))


def build(target: Target, model: Model, example: Arguments, *, dynamic_shapes: Any = None) -> castiron.Module:
    """Compiles strictly, and asserts that no kernel spills. This needs no GPU."""
    call = on_device(example, target.device)
    target.builds += 1
    with sharing_export(target.name, target.builds, may_borrow=not target.can_run):
        compiled = castiron.compile(
            copy.deepcopy(as_module(model)).to(target.device),
            call.args,
            call.kwargs,
            dynamic_shapes=dynamic_shapes,
            strict=True,
            target=target.compile_target,
            portable=target.portable,
        )
    spilling = [kernel for kernel in compiled.report().kernels if kernel.spill_bytes]
    assert not spilling, f"kernels spill registers: {spilling}"
    return compiled


def runnable(
    target: Target, model: Model, example: Arguments, *, dynamic_shapes: Any = None
) -> castiron.Module:
    """`build`, for a test that goes on to call the result. Without a GPU, it skips after compiling."""
    compiled = build(target, model, example, dynamic_shapes=dynamic_shapes)
    if not target.can_run:
        pytest.skip(NO_GPU)
    return compiled


def check(
    target: Target, model: Model, *calls: Arguments, dynamic_shapes: Any = None, allowance: bool = True
) -> castiron.Module:
    """Compiles for the first call, then holds each call in turn to the accuracy contract.

    Models and tensors are given on the CPU and are not changed. `allowance=False` denies tiny outputs their
    four epsilons. Without a GPU this returns after compiling, and the test is reported as skipped at its end.
    """
    compiled = build(target, model, calls[0], dynamic_shapes=dynamic_shapes)
    if not target.can_run:
        target.left_unrun = True
        return compiled

    referee = Referee(copy.deepcopy(as_module(model)).to(target.device), allowance=allowance)
    for arguments in calls:
        call = on_device(arguments, target.device)
        referee.judge(compiled, call.args, call.kwargs)
    return compiled


def kinds(compiled: castiron.Module, plan: int = 0) -> list[str]:
    return [step.kind for step in compiled.report().plans[plan].steps]


def assert_same_bits(actual: Any, expected: Any) -> None:
    """Both are tensors, or have the same tensors in the same order."""
    for ours, theirs in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        ours, theirs = (
            each.detach().cpu().flatten().contiguous().view(torch.uint8) for each in (ours, theirs)
        )
        assert torch.equal(ours, theirs)
