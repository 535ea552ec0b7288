"""Fuzzes each reader for some minutes."""

from __future__ import annotations

import argparse
import itertools
import time

from readers.campaign import BUILD, fuzz
from readers.mutations import BY_SUFFIX

parser = argparse.ArgumentParser(prog="python -m readers", description=__doc__)
parser.add_argument("--formats", nargs="+", choices=list(BY_SUFFIX), default=list(BY_SUFFIX))
parser.add_argument("--minutes", type=float, default=10, help="for each format")
parser.add_argument("--seed", type=int, default=0, help="the first one")
arguments = parser.parse_args()

for suffix in arguments.formats:
    fuzz(suffix, [], BUILD)  # so that building does not count
    end = time.monotonic() + 60 * arguments.minutes
    seeds = itertools.takewhile(lambda _, end=end: time.monotonic() < end, itertools.count(arguments.seed))
    print(suffix, dict(fuzz(suffix, seeds, BUILD)), flush=True)
