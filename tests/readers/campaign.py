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


def fuzz(suffix: str, seeds: Iterable[int], folder: Path) -> Counter[str]:
    """Counts the files that were read and refused. After a Finding, the file is still in `folder`."""
    subprocess.run(
        ["cmake", "--build", BUILD, "--target", "sanitized_readers"], check=True, stdout=subprocess.DEVNULL
    )
    files, path = originals(suffix), folder / f"damaged.{suffix}"
    answers: Counter[str] = Counter()
    pipe = subprocess.PIPE
    with subprocess.Popen([BUILD / "tests/sanitized_readers"], stdin=pipe, stdout=pipe, text=True) as readers:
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
