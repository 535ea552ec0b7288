"""The totals of a run, and the page of supported operators."""

from __future__ import annotations

import re
import textwrap
from collections import Counter

import torch

from .cases import Draw
from .catalogue import LEFT_OUT
from .judge import Verdict

LEAST_SHARE_OVERALL = 0.99
LEAST_SHARE_OF_AN_OPERATOR = 0.9

Counts = Counter[Verdict]
Results = dict[str, Counts]


def passing_share(counts: Counts) -> float:
    """Of the samples that PyTorch can export."""
    exported = counts.total() - counts[Verdict.NOT_EXPORTED]
    return counts[Verdict.PASSED] / exported if exported else 1.0


def totals_of(results: Results) -> Counts:
    return sum(results.values(), Counter())


def below_target(results: Results) -> list[str]:
    return sorted(name for name, each in results.items() if passing_share(each) < LEAST_SHARE_OF_AN_OPERATOR)


def meets_target(results: Results) -> bool:
    totals = totals_of(results)
    is_right = totals[Verdict.PASSED] > 0 and totals[Verdict.WRONG] == 0
    return is_right and passing_share(totals) >= LEAST_SHARE_OVERALL and not below_target(results)


def summary(results: Results) -> str:
    totals = totals_of(results)
    passed, refused, imprecise, wrong, not_exported = (totals[verdict] for verdict in Verdict)
    return (
        f"{len(results)} operators: {passed} samples pass ({passing_share(totals):.2%}), "
        f"{refused} are refused, {imprecise} are imprecise and {wrong} are wrong. "
        f"PyTorch cannot export another {not_exported}. "
        f"Operators under {LEAST_SHARE_OF_AN_OPERATOR:.0%}: {', '.join(below_target(results)) or 'none'}."
    )


def read_page(text: str) -> Results:
    rows = re.findall(r"^\| `(\S+)` \|([ \d|]+)\|$", text, re.MULTILINE)
    return {
        name: Counter(
            {verdict: int(cell.strip() or 0) for verdict, cell in zip(Verdict, cells.split("|"), strict=True)}
        )
        for name, cells in rows
    }


def page(results: Results, device: str, draw: Draw) -> str:
    method = (
        f"`make conformance` writes this page. It ran the OpInfo samples of PyTorch {torch.__version__} "
        f"on the `{device}` target, through the C++ importer alone. Of each operator it drew up to "
        f"{draw.static} samples with static sizes, {draw.dynamic} with dynamic sizes, {draw.other_dtypes} in "
        f"dtypes other than float32, and {draw.other_forms} each in place, with `out=`, and "
        "decomposed to core ATen. A run of named operators updates only their rows, so a row may come from a "
        "smaller draw. "
        "[operators.md](operators.md#conformance) says how they are judged."
    )
    lines = ["# Supported operators", "", _wrapped(method), "", _wrapped(summary(results)), ""]
    lines += ["| OpInfo | Passed | Refused | Imprecise | Wrong | Not exported |", "|---|--:|--:|--:|--:|--:|"]
    for name, counts in sorted(results.items()):
        lines.append(f"| `{name}` | {' | '.join(str(counts[verdict] or '') for verdict in Verdict)} |")
    lines += ["", "## Not run", "", "| Kind | OpInfos |", "|---|---|"]
    for reason, patterns in LEFT_OUT.items():
        lines.append(f"| {reason} | {', '.join(f'`{pattern}`' for pattern in patterns.split())} |")
    return "\n".join(lines) + "\n"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)
