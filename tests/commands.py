"""Running the programs that the build makes, in the current folder."""

from __future__ import annotations

import os
import re
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from support import GPU_PACK, as_module

ROOT = Path(__file__).parent.parent
PROGRAMS = Path(GPU_PACK or ROOT / "build") / "bin"


def execute(command: str, **environment: str) -> subprocess.CompletedProcess[str]:
    program, *arguments = command.split()
    return subprocess.run(
        [PROGRAMS / program, *arguments], env=os.environ | environment, capture_output=True, text=True
    )


def succeed(command: str, **environment: str) -> str:
    """Returns what the command printed. The loader lists every library that it opens, on demand too."""
    result = execute(command, LD_DEBUG="files", **environment)
    assert result.returncode == 0, re.sub(r"(?m)^ +\d+:.*\n", "", result.stderr)
    libraries = set(re.findall(r"calling init: \S*/(\S+)", result.stderr))
    assert "libcastiron.so" in libraries
    assert not [name for name in libraries if re.match("libpython|libtorch|libc10", name)]
    return result.stdout


def refuse(command: str, *words: str, **environment: str) -> None:
    """The command fails with all of the patterns in its message, and changes no file."""
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    result = execute(command, **environment)
    assert result.returncode > 0, result
    assert not result.stdout
    for word in words:
        assert re.search(word, result.stderr), result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def export_to_file(model: Any, inputs: tuple[Tensor, ...], dynamic_shapes: Any = None) -> None:
    torch.export.save(
        torch.export.export(as_module(model), inputs, dynamic_shapes=dynamic_shapes), "model.pt2"
    )


def replace_entry(archive: Path, name: str, change: Callable[[bytes], bytes]) -> None:
    with zipfile.ZipFile(archive) as old:
        entries = {entry: old.read(entry) for entry in old.namelist()}
    entries[name] = change(entries[name])
    with zipfile.ZipFile(archive, "w") as new:
        for entry, contents in entries.items():
            new.writestr(entry, contents)
