"""The accuracy contract, as the tests and the benchmarks both check it.

A compiled model has eager's structure, shapes, dtypes, side effects and non-finite values. Against a float64
run, the L2 error of each float result is at most twice eager's.
"""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from castiron._accuracy import EPSILONS, FindNarrowestFloat, MismatchError, Widen, compare, copy_with_strides

# With this few elements, eager can be nearly exact by luck, so EPSILONS are allowed besides.
TINY_OUTPUT = 128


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
        is_tiny = isinstance(eager, Tensor) and eager.numel() <= TINY_OUTPUT
        try:
            return compare(
                name, actual, eager, exact, EPSILONS * epsilon if self.allowance and is_tiny else 0
            )
        except MismatchError as mismatch:
            raise AssertionError(str(mismatch)) from None
