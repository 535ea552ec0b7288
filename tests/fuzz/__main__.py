"""Checks a range of seeds, and prints each program on which Castiron and eager disagree."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from fuzz.compare import check_seed
from support import Target


def outcome(seed: int, target: Target) -> str:
    torch.set_num_threads(1)
    try:
        calls = check_seed(seed, target)
    except AssertionError as error:
        print(f"{error}\n", flush=True)
        return "disagree"
    return ["are beyond torch.export", "agree, on the one call that the export takes", "agree"][calls]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--target", choices=["cpu", "cuda", "cuda-portable"], default="cpu")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    seeds = range(options.first, options.first + options.count)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        outcomes = Counter(pool.map(partial(outcome, target=Target(options.target)), seeds))
    for name, count in outcomes.most_common():
        print(f"{count} programs {name}")
    return 1 if outcomes["disagree"] else 0


if __name__ == "__main__":
    sys.exit(main())
