"""The disk cache of compiled code. Each test has a folder of its own."""

from __future__ import annotations

import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import castiron
from commands import PROGRAMS, execute, export_to_file, refuse
from support import Target


@pytest.fixture(autouse=True)
def _private_cache(fresh_folder: None, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CASTIRON_CACHE_DIR", "cache")
    monkeypatch.setenv("CASTIRON_DEBUG", "cache")
    monkeypatch.delenv("CASTIRON_CACHE_BYTES", raising=False)
    export_to_file(nn.LeakyReLU(0.5), (torch.ones(8),))


def compile_and_count(options: str = "--target sm_90", **environment: str) -> tuple[int, int]:
    """The modules that came from the cache, and those that were compiled."""
    result = execute(f"castiron compile model.pt2 -o model.iron {options}", **environment)
    assert result.returncode == 0, result.stderr
    recalled, total = map(int, re.findall(r"(\d+) of (\d+) modules", result.stderr)[0])
    return recalled, total - recalled


def entries() -> list[Path]:
    return sorted(path for path in Path("cache").glob("*/*"))


def test_a_second_compile_is_recalled_and_a_damaged_entry_rebuilt(default_target: Target) -> None:
    option = f"--target {default_target.compile_target}"
    recalled, count = compile_and_count(option)
    engine = Path("model.iron").read_bytes()
    assert (recalled, len(entries())) == (0, count)
    assert stat.S_IMODE(Path("cache").stat().st_mode) == 0o700
    assert compile_and_count(option) == (count, 0)
    assert Path("model.iron").read_bytes() == engine

    whole = entries()[0].read_bytes()
    for damaged in [b"", whole[:-1] + bytes([whole[-1] ^ 1])]:
        entries()[0].write_bytes(damaged)
        assert compile_and_count(option) == (count - 1, 1)
    assert compile_and_count(option) == (count, 0)


def test_the_key_covers_arguments_targets_and_options() -> None:
    assert compile_and_count() == (0, 2)
    assert compile_and_count("--target sm_90 --portable") == (0, 2)
    assert compile_and_count("--target compute_90") == (0, 2)
    assert compile_and_count(NVRTC_APPEND_FLAGS="-lineinfo") == (0, 2)
    export_to_file(nn.LeakyReLU(0.25), (torch.ones(8),))
    assert compile_and_count() == (1, 1)  # the kernel that copies tensors is the same

    # An entry does not pass for another.
    for entry in entries()[1:]:
        shutil.copy(entries()[0], entry)
    assert compile_and_count()[1] >= 1


def test_the_key_covers_the_system_compiler(cpu_target: Target) -> None:
    assert compile_and_count("") == (0, 1)
    Path("c++").write_text(f'#!/bin/sh\necho another version >&2\nexec {shutil.which("c++")} "$@"\n')
    Path("c++").chmod(0o700)
    assert compile_and_count("", PATH=f"{Path.cwd()}:{os.environ['PATH']}") == (0, 1)


def test_the_least_recently_used_entries_make_room() -> None:
    compile_and_count()
    for entry in entries():
        entry.unlink()
        stale = entry.with_name("stale")
        stale.write_bytes(bytes(100_000))
        os.utime(stale, (0, 0))
    Path("cache/notes.txt").write_text("not the cache's")

    assert compile_and_count(CASTIRON_CACHE_BYTES=str(16 * 100_000)) == (0, 2)
    assert not list(Path("cache").glob("*/stale"))
    assert Path("cache/notes.txt").exists()
    assert compile_and_count() == (2, 0)
    refuse(
        "castiron compile model.pt2 -o other.iron --target sm_90", "whole number", CASTIRON_CACHE_BYTES="1G"
    )


def test_a_cache_that_is_off_or_that_others_could_write_is_not_used() -> None:
    compile_and_count()
    assert compile_and_count("--target sm_90 --no-cache") == (0, 2)
    assert compile_and_count(CASTIRON_DISABLE="cache") == (0, 2)
    Path("cache").chmod(0o777)
    result = execute("castiron compile model.pt2 -o model.iron --target sm_90")
    assert "only you can write" in result.stderr
    assert "0 of 2" in result.stderr


def test_python_chooses_the_folder_or_none() -> None:
    exported = torch.export.load("model.pt2")
    castiron.compile(exported, target="sm_90", cache=False)
    castiron.compile(exported, target="sm_90", cache="elsewhere")
    assert not entries()
    assert compile_and_count(CASTIRON_CACHE_DIR="elsewhere") == (2, 0)


def test_processes_share_a_cache() -> None:
    command = [PROGRAMS / "castiron", "compile", "model.pt2", "--target", "sm_90", "-o"]
    processes = [subprocess.Popen([*command, f"{i}.iron"]) for i in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert compile_and_count() == (2, 0)
    assert len({path.read_bytes() for path in Path().glob("*.iron")}) == 1
    assert len(entries()) == 2


def test_a_full_disk_leaves_no_entry() -> None:
    # Ignoring the signal makes a write past the limit fail, as on a full disk.
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh", PROGRAMS / "castiron"]
    result = subprocess.run(
        [*limited, "compile", "model.pt2", "--target", "sm_90", "-o", "model.iron"],
        capture_output=True,
        text=True,
    )
    assert "not being cached" in result.stderr
    assert "0 of 2" in result.stderr
    assert not entries()
