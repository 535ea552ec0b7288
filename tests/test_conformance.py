"""A seeded slice of `make conformance`."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from support import Target

TESTS = Path(__file__).parent


def test_a_slice_of_opinfo_samples(cpu_target: Target) -> None:
    # In a process of its own, because importing the OpInfos locks PyTorch's global flags.
    command = [
        "conformance",
        "--device",
        cpu_target.device,
        "--draw",
        "slice",
        "--operators",
        "120",
        "--jobs",
        "1",
    ]
    run = subprocess.run(
        [sys.executable, "-m", *command],
        env={**os.environ, "PYTHONPATH": str(TESTS)},
        cwd=TESTS.parent,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.splitlines()[-1].startswith("120 operators")
