"""The totals of a run, and the page of supported operators."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable

import torch

from .cases import Draw
from .catalogue import LEFT_OUT
from .judge import Outcome, Verdict

LEAST_SHARE_OVERALL = 0.99
LEAST_SHARE_OF_AN_OPERATOR = 0.9

Results = dict[str, list[Outcome]]


def counts_of(outcomes: Iterable[Outcome]) -> list[int]:
    counts = Counter(outcome.verdict for outcome in outcomes)
    return [counts[verdict] for verdict in Verdict]


def passing_share(outcomes: Iterable[Outcome]) -> float:
    """Of the samples that PyTorch can export."""
    *exported, _ = counts_of(outcomes)
    return exported[0] / sum(exported) if any(exported) else 1.0


def all_outcomes(results: Results) -> list[Outcome]:
    return [outcome for outcomes in results.values() for outcome in outcomes]


def below_target(results: Results) -> list[str]:
    return sorted(name for name, each in results.items() if passing_share(each) < LEAST_SHARE_OF_AN_OPERATOR)


def meets_target(results: Results) -> bool:
    outcomes = all_outcomes(results)
    is_right = all(outcome.verdict != Verdict.WRONG for outcome in outcomes)
    return is_right and passing_share(outcomes) >= LEAST_SHARE_OVERALL and not below_target(results)


def summary(results: Results) -> str:
    outcomes = all_outcomes(results)
    passed, refused, imprecise, wrong, not_exported = counts_of(outcomes)
    return (
        f"{len(results)} operators: {passed} samples pass ({passing_share(outcomes):.2%}), "
        f"{refused} are refused, {imprecise} are imprecise and {wrong} are wrong. "
        f"PyTorch cannot export another {not_exported}. "
        f"Operators under {LEAST_SHARE_OF_AN_OPERATOR:.0%}: {', '.join(below_target(results)) or 'none'}."
    )


def page(results: Results, device: str, draw: Draw) -> str:
    method = (
        f"`make conformance` writes this page. It ran the OpInfo samples of PyTorch {torch.__version__} "
        f"on the `{device}` target, through the C++ importer alone. Of each operator it drew up to "
        f"{draw.static} samples with static sizes, {draw.dynamic} with dynamic sizes, {draw.other_dtypes} in "
        f"dtypes other than float32, and {draw.other_forms} each in place, with `out=`, and "
        "decomposed to core ATen. "
        "[operators.md](operators.md#conformance) says how they are judged."
    )
    lines = ["# Supported operators", "", _wrapped(method), "", _wrapped(summary(results)), ""]
    lines += ["| OpInfo | Passed | Refused | Imprecise | Wrong | Not exported |", "|---|--:|--:|--:|--:|--:|"]
    for name, outcomes in sorted(results.items()):
        lines.append(f"| `{name}` | {' | '.join(str(count or '') for count in counts_of(outcomes))} |")
    lines += ["", "## Not run", "", "| Kind | OpInfos |", "|---|---|"]
    for reason, patterns in LEFT_OUT.items():
        lines.append(f"| {reason} | {', '.join(f'`{pattern}`' for pattern in patterns.split())} |")
    return "\n".join(lines) + "\n"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)
