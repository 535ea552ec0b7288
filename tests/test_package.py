"""What the Python package promises as a package: its stub, its bounds, and a light import."""

from __future__ import annotations

import ast
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import pytest

import castiron
from castiron import _native
from commands import succeed
from support import GPU_PACK


def declared_in(body: list[ast.stmt], prefix: str = "") -> Iterator[str]:
    for statement in body:
        if isinstance(statement, ast.ClassDef):
            yield from declared_in(statement.body, f"{statement.name}.")
        if isinstance(statement, ast.ClassDef | ast.FunctionDef):
            yield prefix + statement.name
        elif isinstance(statement, ast.AnnAssign):
            yield prefix + ast.unparse(statement.target)


def test_the_stub_has_every_name_of_the_extension() -> None:
    stub = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text())
    classes = {name: value for name, value in vars(_native).items() if isinstance(value, type)}
    bound = {*vars(_native), *(f"{name}.{member}" for name in classes for member in vars(classes[name]))}
    assert {name for name in declared_in(stub.body) if "__" not in name} == {
        name for name in bound if "__" not in name
    }


@pytest.mark.skipif(GPU_PACK is not None, reason="a GPU pack is not installed by pip")
def test_every_requirement_has_a_lower_bound() -> None:
    from installation.requirements import lower_bounds

    assert "torch==2.11.0" in lower_bounds()


def test_the_version_is_the_same_everywhere() -> None:
    assert castiron.__version__ == metadata.version("castiron")
    assert succeed("castiron --version") == f"castiron {castiron.__version__}\n"


def test_importing_leaves_out_what_only_compiling_needs() -> None:
    script = (
        "import sys, torch; before = set(sys.modules); import castiron; print(*set(sys.modules) - before)"
    )
    imported = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    assert "castiron._native" in imported.split()
    assert not {"torch._dynamo", "torch._export.serde.serialize", "sympy"} & set(imported.split())
