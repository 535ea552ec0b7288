"""A short, seeded run of the readers' fuzzer. `make fuzz-readers` is the long one."""

from __future__ import annotations

from pathlib import Path

from readers.campaign import build, fuzz, originals
from support import Target


def test_damaged_files_are_read_or_refused(cpu_target: Target, tmp_path: Path) -> None:
    program = build("sanitized_parsers")
    for suffix, count in {"pt2": 50, "iron": 50, "safetensors": 300, "npy": 300}.items():
        answers = fuzz(program, originals(suffix), range(count), tmp_path / f"damaged.{suffix}")
        assert answers.keys() == {"read", "refused"}, suffix
