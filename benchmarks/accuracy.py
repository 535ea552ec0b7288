"""The accuracy contract, as the tests and the benchmarks both check it.

A compiled model has eager's structure, shapes, dtypes, side effects and non-finite values. Against a float64
run, the L2 error of each float result is at most twice eager's.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

# With this few elements, eager can be nearly exact by luck, so four epsilons are allowed besides.
TINY_OUTPUT = 128
# A float64 program has no more exact run to be judged by, so it is held this close to eager.
FLOAT64_EPSILONS = 16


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


class Referee:
    """Runs a model eagerly and in float64 beside its compiled form. Buffers carry over between calls."""

    def __init__(self, model: nn.Module, *, allowance: bool = True) -> None:
        self.eager = model
        self.exact = copy.deepcopy(model).double()
        self.allowance = allowance
        self.buffer_names = [name for name, _ in model.named_buffers() if name in model.state_dict()]

    @torch.no_grad()
    def judge(
        self, compiled: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> float:
        """Makes one call, and raises AssertionError if it breaks the contract.

        Returns the largest ratio of the compiled model's error to eager's.
        """
        call = (args, kwargs or {})
        eager_call = pytree.tree_map_only(Tensor, copy_with_strides, call)
        exact_call = pytree.tree_map_only(Tensor, lambda tensor: copy_with_strides(tensor, widen=True), call)
        with FindNarrowestFloat() as narrowest:
            eager = self._effects(self.eager, eager_call)
        with Widen():
            exact = self._effects(self.exact, exact_call)
        actual = self._effects(compiled, call)

        named_leaves, structure = pytree.tree_flatten_with_path(actual)
        expected_structure = pytree.tree_structure(eager)
        assert structure == expected_structure, f"got {structure}, but eager gives {expected_structure}"
        ratios = [
            self._compare(pytree.keystr(path), ours, theirs, truth, narrowest.epsilon)
            for (path, ours), theirs, truth in zip(
                named_leaves, pytree.tree_leaves(eager), pytree.tree_leaves(exact), strict=True
            )
        ]
        return max(ratios, default=0.0)

    def _effects(self, model: nn.Module, call: tuple[tuple[Any, ...], dict[str, Any]]) -> dict[str, Any]:
        args, kwargs = call
        result = model(*args, **kwargs)
        state = model.state_dict() if self.buffer_names else {}
        return {
            "result": result,
            "inputs": call,
            "buffers": {name: state[name] for name in self.buffer_names},
        }

    def _compare(self, name: str, actual: Any, eager: Any, exact: Any, epsilon: float) -> float:
        if not isinstance(eager, Tensor):
            assert type(actual) is type(eager), f"{name} is {actual!r}, but eager's is {eager!r}"
            assert actual == eager, f"{name} is {actual!r}, but eager's is {eager!r}"
            return 0.0

        for attribute in ("shape", "dtype", "device"):
            ours, theirs = getattr(actual, attribute), getattr(eager, attribute)
            assert ours == theirs, f"{name} has {attribute} {ours}, but eager's has {theirs}"
        if not eager.is_floating_point():
            assert torch.equal(actual, eager), f"{name} is\n{actual}\nbut eager's is\n{eager}"
            return 0.0

        special_values: list[Callable[[Tensor], Tensor]] = [torch.isnan, torch.isposinf, torch.isneginf]
        for find in special_values:
            assert torch.equal(find(actual), find(eager)), f"{name}: {find.__name__} differs from eager's"

        finite = eager.isfinite() & exact.isfinite()
        truth = exact[finite].double()
        error = (actual[finite].double() - truth).norm().item()
        eager_error = (eager[finite].double() - truth).norm().item()
        limit = 2 * eager_error
        if eager.dtype == torch.float64:
            limit += FLOAT64_EPSILONS * torch.finfo(torch.float64).eps * truth.norm().item()
        if self.allowance and eager.numel() <= TINY_OUTPUT:
            limit += 4 * epsilon * truth.norm().item()
        assert error <= limit, f"{name} has an L2 error of {error:.3g}, where eager's is {eager_error:.3g}"
        return error / eager_error if eager_error else 0.0
