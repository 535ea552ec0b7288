"""Fuzzes each reader for some minutes of processor time."""

from __future__ import annotations

import argparse
import os
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from readers.campaign import BUILD, build, fuzz, originals
from readers.mutations import BY_SUFFIX
from readers.specimens import write_specimens

# The reader's process ends after each batch, which is when its leaks and its processor time are known.
BATCH = 2000


def processor_minutes() -> float:
    times = os.times()
    return (times.user + times.system + times.children_user + times.children_system) / 60


def fuzz_for(minutes: float, program: Path, files: list[bytes], first_seed: int, suffix: str) -> None:
    start = processor_minutes()
    answers: Counter[str] = Counter()
    while (spent := processor_minutes() - start) < minutes:
        seed = first_seed + answers.total()
        answers += fuzz(program, files, range(seed, seed + BATCH), BUILD / f"damaged.{suffix}")
    print(f"{suffix}: {answers['read']} read, {answers['refused']} refused, {spent:.1f} minutes", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m readers", description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=list(BY_SUFFIX), default=list(BY_SUFFIX))
    parser.add_argument("--minutes", type=float, default=10, help="for each format")
    parser.add_argument("--seed", type=int, default=0, help="the first one")
    arguments = parser.parse_args()

    program = build("sanitized_readers")
    with TemporaryDirectory() as folder:
        write_specimens(Path(folder))
        for suffix in arguments.formats:
            specimens = [path.read_bytes() for path in sorted(Path(folder).glob(f"*.{suffix}"))]
            fuzz_for(arguments.minutes, program, originals(suffix) + specimens, arguments.seed, suffix)


if __name__ == "__main__":
    main()
