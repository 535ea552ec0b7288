"""Runs an operator's cases as one program, and halves that until each failure has been put down to a case."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

import castiron
from benchmarks.accuracy import copy_with_strides

from .cases import Case, Draw, at_other_sizes, cases_of, with_out_argument
from .catalogue import all_operators
from .judge import Expectation, Outcome, Verdict

BATCH_SIZE = 32
EXPORT_FAILURES = ("torch.export failed", "PyTorch cannot serialise")
# A castiron.Error that says one of these is a fault of Castiron's, not a refusal.
FAULTS = ("internal error", "please report", "failed on the generated", "NVRTC", "CUDA")
# On CPU tensors these check the values of `q`, which export cannot trace.
TRACED_WITHOUT_DATA = ("quantile", "nanquantile")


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
        expectations = [each for each in expectations if not each.is_left_out]
        for _, group in groupby(expectations, lambda each: each.case.form == "decomposed"):
            alike = list(group)
            for start in range(0, len(alike), BATCH_SIZE):
                outcomes += _run(alike[start : start + BATCH_SIZE], device)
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
        compiled = _compile(batch, device)
        effects = _call(compiled, batch.cases)
    except castiron.Error as error:
        yield from _divide(expectations, error, device)
        return
    for position, (expectation, actual) in enumerate(zip(expectations, effects, strict=True)):
        outcome = expectation.judge(actual)
        # Other sizes may put an index out of range, which on a GPU ends the process.
        if outcome.verdict == Verdict.PASSED and expectation.case.dynamic and device == "cpu":
            outcome = _wrong_at_other_sizes(compiled, batch.cases, position) or outcome
        yield outcome


def _divide(expectations: list[Expectation], error: castiron.Error, device: str) -> Iterator[Outcome]:
    untraced = error.__cause__.errors if isinstance(error.__cause__, Untraceable) else {}
    if len(expectations) == 1:
        case = expectations[0].case
        verdict = _verdict_on(str(error))
        if verdict == Verdict.REFUSED and _export_breaks_its_own_check(case):
            verdict = Verdict.NOT_EXPORTED
        yield Outcome(verdict, str(case), untraced.get(case, str(error)))
        return
    if untraced:
        # One failure can spoil the trace of the cases after it, so each gets a try of its own.
        parts = [[each] for each in expectations if each.case in untraced]
        parts.append([each for each in expectations if each.case not in untraced])
    else:
        parts = [expectations[: len(expectations) // 2], expectations[len(expectations) // 2 :]]
    for part in parts:
        yield from _run(part, device)


def _export_breaks_its_own_check(case: Case) -> bool:
    """PyTorch gives some sizes from data too low a bound, and then its own program fails an assertion."""
    try:
        torch.export.export(Batch([case]), (_inputs_of([case]),)).module()(_inputs_of([case]))
    except Exception as error:
        return "Runtime assertion failed" in str(error)
    return False


def _wrong_at_other_sizes(compiled: castiron.Module, cases: list[Case], position: int) -> Outcome | None:
    """The engine may refuse sizes that break the export's guards, but must be right at those it accepts."""
    for resized in at_other_sizes(cases[position]):
        try:
            actual = _call(compiled, [*cases[:position], resized, *cases[position + 1 :]])[position]
            outcome = Expectation(resized, "cpu").judge(actual)
        except (RuntimeError, ValueError, IndexError, AssertionError):
            continue
        if outcome.verdict == Verdict.WRONG:
            return replace(outcome, detail=f"compiled for {cases[position]}: {outcome.detail}")
    return None


def _inputs_of(cases: list[Case]) -> list[list[Tensor]]:
    return [[copy_with_strides(tensor).detach() for tensor in case.tensors] for case in cases]


def _examples_of(cases: list[Case]) -> list[list[Tensor]]:
    inputs = _inputs_of(cases)
    if cases[0].op.name not in TRACED_WITHOUT_DATA:
        return inputs
    return [[torch.empty_like(tensor, device="meta") for tensor in tensors] for tensors in inputs]


def _compile(batch: Batch, device: str) -> castiron.Module:
    if batch.cases[0].form == "decomposed":
        return castiron.compile(_decomposed(batch), strict=True, decompose=False, target=device)
    axes = [
        [dict.fromkeys(range(tensor.dim()), Dim.AUTO) if case.dynamic else None for tensor in case.tensors]
        for case in batch.cases
    ]
    dynamic_shapes = (axes,) if any(case.dynamic for case in batch.cases) else None
    return castiron.compile(
        batch,
        (_examples_of(batch.cases),),
        dynamic_shapes=dynamic_shapes,
        strict=True,
        decompose=False,
        target=device,
    )


def _decomposed(batch: Batch) -> ExportedProgram:
    try:
        return torch.export.export(batch, (_examples_of(batch.cases),)).run_decompositions()
    except Exception as error:
        raise castiron.Error(f"torch.export failed: {error}") from error


def _call(compiled: castiron.Module, cases: list[Case]) -> list[list[Any]]:
    """For each case, its results and then its inputs."""
    inputs = _inputs_of(cases)
    return [[*results, *tensors] for results, tensors in zip(compiled(inputs), inputs, strict=True)]


def _verdict_on(message: str) -> Verdict:
    if message.startswith(EXPORT_FAILURES):
        return Verdict.NOT_EXPORTED
    return Verdict.WRONG if any(fault in message for fault in FAULTS) else Verdict.REFUSED
