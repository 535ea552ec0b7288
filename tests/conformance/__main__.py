"""Runs PyTorch's OpInfo samples, and fails unless none is wrong and nearly all of each operator's pass."""

from __future__ import annotations

import argparse
import os
import random
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from . import table
from .cases import DRAWS
from .catalogue import operator_names
from .judge import Outcome, Verdict
from .workers import run_all


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="OpInfo names or shell patterns: 'conv*' cumsum")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--draw", choices=DRAWS, default="standard", help="how many samples of each operator")
    parser.add_argument("--operators", type=int, help="run only this many, drawn by the seed")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), help="only this one: complex64")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--table", type=Path, help="the page to write, or to update for the named operators")
    parser.add_argument("--verbose", action="store_true", help="also show what passed or was not exported")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    draw = replace(DRAWS[arguments.draw], seed=arguments.seed, only_dtype=arguments.dtype)
    names = operator_names(arguments.patterns)
    if not names:
        sys.exit("no OpInfo has such a name")
    if arguments.operators:
        names = random.Random(arguments.seed).sample(names, arguments.operators)
    results: table.Results = {}

    def report(name: str, outcomes: list[Outcome], seconds: float) -> None:
        results[name] = counts = Counter(outcome.verdict for outcome in outcomes)
        hidden = [Verdict.PASSED] if arguments.verbose else [Verdict.PASSED, Verdict.NOT_EXPORTED]
        shown = [outcome for outcome in outcomes if outcome.verdict not in hidden]
        if shown or arguments.verbose:
            lines = [f"{name}: {counts[Verdict.PASSED]} of {len(outcomes)} passed in {seconds:.1f} s"]
            for outcome in shown:
                lines.append(
                    f"  {outcome.verdict.value}: {outcome.case}: {' '.join(outcome.detail.split()):.400}"
                )
            print("\n".join(lines), flush=True)

    run_all(names, arguments.device, draw, min(arguments.jobs, len(names)), report)
    print(table.summary(results))
    if arguments.table:
        is_part = arguments.patterns or arguments.operators
        earlier = table.read_page(arguments.table.read_text()) if is_part and arguments.table.exists() else {}
        arguments.table.write_text(table.page(earlier | results, arguments.device, draw))
    return 0 if len(results) == len(names) and table.meets_target(results) else 1


if __name__ == "__main__":
    sys.exit(main())
