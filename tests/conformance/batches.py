"""Runs an operator's cases as one program, and halves that until each failure has been put down to a case."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

import castiron
from benchmarks.accuracy import copy_with_strides

from .cases import Case, Draw, cases_of, with_out_argument
from .catalogue import all_operators
from .judge import Expectation

BATCH_SIZE = 32
EXPORT_FAILURES = ("torch.export failed", "PyTorch cannot serialise")
# A castiron.Error that says one of these is a fault of Castiron's, not a refusal.
FAULTS = ("internal error", "please report", "failed on the generated", "NVRTC", "CUDA")


class Verdict(Enum):
    PASSED = "passed"
    REFUSED = "refused"
    WRONG = "wrong"
    NOT_EXPORTED = "not exported"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    case: str
    detail: str = ""


class Untraceable(Exception):
    def __init__(self, errors: dict[Case, str]) -> None:
        super().__init__("some cases cannot be traced")
        self.errors = errors


class Batch(nn.Module):
    def __init__(self, cases: list[Case]) -> None:
        super().__init__()
        self.cases = cases

    def forward(self, inputs: list[list[Tensor]]) -> list[list[Any]]:
        results = []
        errors = {}
        for case, tensors in zip(self.cases, inputs, strict=True):
            try:
                results.append(case.call(tensors))
            except Exception as error:  # go on, so that one trace finds all the cases that cannot be traced
                errors[case] = str(error)
        if errors:
            raise Untraceable(errors)
        return results


def run_operator(name: str, device: str, draw: Draw) -> list[Outcome]:
    with (
        warnings.catch_warnings(),
        torch.no_grad(),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        warnings.simplefilter("ignore")
        expectations = []
        outcomes: list[Outcome] = []
        for case in cases_of(all_operators()[name], device, draw):
            try:
                expectations.append(_expect(case, device))
            except (RuntimeError, TypeError) as error:
                outcomes.append(Outcome(Verdict.NOT_EXPORTED, str(case), f"fails in eager: {error}"))
        expectations = [expectation for expectation in expectations if not expectation.is_left_out]
        for start in range(0, len(expectations), BATCH_SIZE):
            outcomes += _run(expectations[start : start + BATCH_SIZE], device)
        return outcomes


def _expect(case: Case, device: str) -> Expectation:
    expectation = Expectation(case, device)
    return (
        Expectation(with_out_argument(case, expectation.results), device)
        if case.form == "out"
        else expectation
    )


def _run(expectations: list[Expectation], device: str) -> Iterator[Outcome]:
    if not expectations:
        return
    batch = Batch([expectation.case for expectation in expectations])
    try:
        effects = _compile_and_call(batch, device)
    except castiron.Error as error:
        if isinstance(error.__cause__, Untraceable):
            errors = error.__cause__.errors
            for case, message in errors.items():
                yield Outcome(Verdict.NOT_EXPORTED, str(case), message)
            yield from _run([each for each in expectations if each.case not in errors], device)
        elif len(expectations) > 1:
            yield from _run(expectations[: len(expectations) // 2], device)
            yield from _run(expectations[len(expectations) // 2 :], device)
        else:
            yield Outcome(_verdict_on(str(error)), str(batch.cases[0]), str(error))
        return
    for expectation, actual in zip(expectations, effects, strict=True):
        difference = expectation.difference_from(actual)
        yield Outcome(
            Verdict.WRONG if difference else Verdict.PASSED, str(expectation.case), difference or ""
        )


def _compile_and_call(batch: Batch, device: str) -> list[list[Any]]:
    """For each case, its results and then its inputs."""

    def fresh_inputs() -> list[list[Tensor]]:
        return [[copy_with_strides(tensor).detach() for tensor in case.tensors] for case in batch.cases]

    axes = [
        [dict.fromkeys(range(tensor.dim()), Dim.AUTO) if case.dynamic else None for tensor in case.tensors]
        for case in batch.cases
    ]
    dynamic_shapes = (axes,) if any(case.dynamic for case in batch.cases) else None
    compiled = castiron.compile(
        batch, (fresh_inputs(),), dynamic_shapes=dynamic_shapes, strict=True, target=device
    )
    inputs = fresh_inputs()
    return [[*results, *tensors] for results, tensors in zip(compiled(inputs), inputs, strict=True)]


def _verdict_on(message: str) -> Verdict:
    if message.startswith(EXPORT_FAILURES):
        return Verdict.NOT_EXPORTED
    return Verdict.WRONG if any(fault in message for fault in FAULTS) else Verdict.REFUSED
