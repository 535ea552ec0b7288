"""What pyproject.toml and CMakeLists.txt ask for."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def oldest_python() -> str:
    return f"python{PROJECT['project']['requires-python'].removeprefix('>=')}"


def oldest_cmake() -> str:
    (version,) = re.findall(r"cmake_minimum_required\(VERSION (.*)\)", (ROOT / "CMakeLists.txt").read_text())
    return f"cmake=={version}.*"


def lower_bounds() -> list[str]:
    """Every Python requirement, pinned to the oldest version that it allows."""
    requirements = [
        *PROJECT["build-system"]["requires"],
        *PROJECT["project"]["dependencies"],
        *PROJECT["dependency-groups"]["dev"],
    ]
    return sorted({_pinned(Requirement(each)) for each in requirements})


def _pinned(requirement: Requirement) -> str:
    bounds = [each.version for each in requirement.specifier if each.operator in (">=", "~=", "==")]
    if len(bounds) != 1 or bounds[0].endswith("*"):
        raise ValueError(f"pyproject.toml: '{requirement}' needs one lower bound, such as '~=13.0.85'.")
    return f"{requirement.name}=={bounds[0]}"
