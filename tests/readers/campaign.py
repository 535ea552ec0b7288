"""Feeds damaged files to the sanitized readers."""

from __future__ import annotations

import io
import select
import subprocess
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from random import Random

import numpy as np
from safetensors.numpy import save

from readers.mutations import damaged

TESTS = Path(__file__).parent.parent
BUILD = TESTS.parent / "build"
HANG_SECONDS = 60


class Finding(AssertionError):
    """A reader crashed, hung, leaked, or threw something other than a castiron::Error."""


def originals(suffix: str) -> list[bytes]:
    arrays = {
        "plain": np.arange(6, dtype=np.float32).reshape(2, 3),
        "fortran": np.ones((2, 3, 4), np.int16, order="F"),
        "empty": np.ones((0, 5), np.float64),
        "scalar": np.array(True),
    }
    if suffix == "safetensors":
        return [save(arrays, metadata={"format": "pt"})]
    if suffix == "npy":
        files = [io.BytesIO() for _ in arrays]
        for file, array in zip(files, arrays.values(), strict=True):
            np.save(file, array)
        return [file.getvalue() for file in files]
    return [path.read_bytes() for path in sorted((TESTS / "fixtures").glob(f"*.{suffix}"))]


def build(target: str) -> Path:
    """One of the programs of cmake/SanitizedReaders.cmake."""
    subprocess.run(["cmake", "--build", BUILD, "--target", target], check=True, stdout=subprocess.DEVNULL)
    return BUILD / "tests" / target


def fuzz(program: Path, files: list[bytes], seeds: Iterable[int], path: Path) -> Counter[str]:
    """Counts the damaged copies of `files` that are read and refused. A Finding's file stays at `path`."""
    suffix = path.suffix.removeprefix(".")
    answers: Counter[str] = Counter()
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as readers:
        for seed in seeds:
            random = Random(seed)
            path.write_bytes(damaged(random.choice(files), suffix, random))
            print(path, file=readers.stdin, flush=True)
            is_ready = select.select([readers.stdout], [], [], HANG_SECONDS)[0]
            if not (answer := is_ready and readers.stdout.readline().strip()):
                readers.kill()
                raise Finding(f"seed {seed} {'crashed' if is_ready else 'hung'} the reader: see {path}")
            answers[answer] += 1
    if readers.returncode != 0:
        raise Finding(f"the {suffix} reader leaked memory")
    return answers
