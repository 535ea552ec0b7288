"""What PyTorch gives for a case, and whether a compiled program's results are the same."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.testing._comparison import default_tolerances
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.opinfo.core import DecorateInfo
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.accuracy import TINY_OUTPUT, Widen, copy_with_strides

from .cases import Case, describe

# These may return the position of any one of equal elements. The value is the position of `dim` among the
# arguments after the input.
TIES_GO_EITHER_WAY = {
    "argsort": 0,
    "kthvalue": 1,
    "median": 0,
    "mode": 0,
    "nanmedian": 0,
    "sort": 0,
    "topk": 1,
}


class Verdict(Enum):
    PASSED = "passed"
    REFUSED = "refused"
    IMPRECISE = "imprecise"  # outside OpInfo's tolerance, but within Castiron's accuracy contract
    WRONG = "wrong"
    NOT_EXPORTED = "not exported"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    case: str
    detail: str = ""


class FindFactorisation(TorchDispatchMode):
    found = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found |= op.name() in ("aten::_linalg_svd", "aten::linalg_inv_ex")
        return op(*args, **(kwargs or {}))


class Expectation:
    """Runs `case` in PyTorch, and raises whatever that does. The effects are the results, then the inputs."""

    def __init__(self, case: Case, device: str) -> None:
        self.case = case
        self.device = device
        before = _generator_state(device)
        tensors = [copy_with_strides(tensor) for tensor in case.tensors]
        with FindFactorisation() as factorisation:
            self.results = case.call(tensors)
        self.effects = [*self.results, *tensors]
        self.is_left_out = factorisation.found or self._is_outside_the_limits()
        # Random numbers, and what `empty` holds, have only a shape and a dtype to compare.
        is_random = not torch.equal(before, _generator_state(device))
        self.has_values = not is_random and "empty" not in case.op.name

    def judge(self, effects: list[Any]) -> Outcome:
        """Eager's own rounding error can exceed the tolerance, so a float64 run may stand in for it."""
        name = str(self.case)
        if len(effects) != len(self.effects):
            return Outcome(
                Verdict.WRONG, name, f"{len(effects)} effects, where PyTorch has {len(self.effects)}"
            )
        outcome = Outcome(Verdict.PASSED, name)
        for position, (actual, eager) in enumerate(zip(effects, self.effects, strict=True)):
            difference = self._difference(position, actual, eager)
            if difference is None:
                continue
            exact = self._exact(position, eager)
            if exact is not None and self._difference(position, actual, _rounded(exact, eager)) is None:
                continue
            if exact is None or not _meets_contract(actual, eager, exact):
                return Outcome(Verdict.WRONG, name, f"result {position}: {difference}")
            outcome = Outcome(Verdict.IMPRECISE, name, f"result {position}: {difference}")
        return outcome

    def _is_outside_the_limits(self) -> bool:
        tensors = [effect for effect in self.effects if isinstance(effect, Tensor)]
        # This OpInfo keeps zeros out of the wrong operand. On a GPU, PyTorch leaves the result undefined.
        if (
            self.case.op.name == "__rmod__"
            and not self.case.dtype.is_floating_point
            and not self.case.sample.input.all()
        ):
            return True
        return any(tensor.dtype == torch.complex32 or tensor.device.type != self.device for tensor in tensors)

    def _exact(self, position: int, eager: Any) -> Tensor | None:
        if not isinstance(eager, Tensor):
            return None
        tensors = [copy_with_strides(tensor.cpu(), widen=True) for tensor in self.case.tensors]
        if self.case.op.name == "torch._scaled_mm" and position == 0:
            return _exact_scaled_product(*tensors).to(eager.device)
        try:
            with Widen():
                effects = [*self.case.call(tensors), *tensors]
        except RuntimeError:  # not every op has a float64 kernel on the CPU
            return None
        return effects[position].to(eager.device)

    def _difference(self, position: int, actual: Any, expected: Any) -> str | None:
        if not isinstance(expected, Tensor):
            return None if actual == expected else f"{actual!r}, where PyTorch has {expected!r}"
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{describe(actual)}, where PyTorch has {describe(expected)}"
        if not self.has_values:
            return None
        if self._holds_tied_positions(position):
            actual, expected = self._elements_at(actual), self._elements_at(expected)
        rtol, atol = self._tolerances(expected.dtype)
        try:
            torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError as error:
            return " ".join(str(error).split())
        return None

    def _holds_tied_positions(self, position: int) -> bool:
        name = self.case.op.name
        if name not in TIES_GO_EITHER_WAY or self.case.sample.kwargs.get("stable"):
            return False
        is_last_result = position == len(self.results) - 1 and (position > 0 or name == "argsort")
        return is_last_result or (self.case.form == "out" and position == len(self.effects) - 1 > 2)

    def _elements_at(self, positions: Tensor) -> Tensor:
        sample = self.case.sample
        axis = sample.kwargs.get("dim", (*sample.args, -1, -1)[TIES_GO_EITHER_WAY[self.case.op.name]])
        kept = positions if positions.dim() == sample.input.dim() else positions.unsqueeze(axis)
        return sample.input.gather(axis, kept)

    def _tolerances(self, dtype: torch.dtype) -> tuple[float, float]:
        """PyTorch's for the dtype, or the widest that the OpInfo declares for it on this kind of device."""
        rtol, atol = default_tolerances(dtype)
        if not dtype.is_floating_point and not dtype.is_complex:
            return rtol, atol
        for decorator in self._decorators():
            if isinstance(decorator, precisionOverride):
                atol = max(atol, decorator.d.get(dtype, 0))
            elif isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                rtol, atol = max(rtol, decorator.d[dtype].rtol), max(atol, decorator.d[dtype].atol)
        return rtol, atol

    def _decorators(self) -> list[Any]:
        decorators = []
        for entry in self.case.op.decorators:
            if not isinstance(entry, DecorateInfo):
                decorators.append(entry)
            elif entry.active_if and entry.device_type in (None, self.device):
                decorators += entry.decorators
        return decorators


def _rounded(exact: Tensor, eager: Tensor) -> Tensor:
    """In eager's dtype. A float8 result saturates on a GPU."""
    if eager.is_cuda and eager.is_floating_point() and eager.element_size() == 1:
        exact = exact.clamp(torch.finfo(eager.dtype).min, torch.finfo(eager.dtype).max)
    return exact.to(eager.dtype)


def _exact_scaled_product(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """PyTorch has no float64 kernel for this, and an H100 sums float8 products in fewer bits than float32."""
    return (a @ b) * a_scale * b_scale


def _meets_contract(actual: Tensor, eager: Tensor, exact: Tensor) -> bool:
    if not eager.is_floating_point() or describe(actual) != describe(eager):
        return False
    allowance = 4 * torch.finfo(eager.dtype).eps * exact.norm() if eager.numel() <= TINY_OUTPUT else 0
    return bool(exact.isfinite().all() and (actual - exact).norm() <= 2 * (eager - exact).norm() + allowance)


def _generator_state(device: str) -> Tensor:
    return torch.cuda.get_rng_state() if device == "cuda" else torch.get_rng_state()
