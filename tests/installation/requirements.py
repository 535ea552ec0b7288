"""What pyproject.toml and CMakeLists.txt ask for."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# For generated kernels. The error for an older one names it.
OLDEST_KERNEL_COMPILER = "g++-11"


def oldest_python() -> str:
    return f"python{PROJECT['project']['requires-python'].removeprefix('>=')}"


def oldest_cmake() -> str:
    (version,) = re.findall(r"cmake_minimum_required\(VERSION (.*)\)", (ROOT / "CMakeLists.txt").read_text())
    return f"cmake=={version}.*"


def lower_bounds() -> list[str]:
    """Every Python requirement, pinned to the oldest version that it allows."""
    return sorted({_pinned(each) for each in _requirements()})


def unbounded_requirements() -> list[str]:
    """Without NVIDIA's packages, which PyTorch chooses."""
    return sorted({each.name for each in _requirements() if not each.name.startswith("nvidia-")})


def _requirements() -> list[Requirement]:
    groups = (
        PROJECT["build-system"]["requires"],
        PROJECT["project"]["dependencies"],
        PROJECT["dependency-groups"]["dev"],
    )
    return [Requirement(each) for group in groups for each in group]


def _pinned(requirement: Requirement) -> str:
    bounds = [each.version for each in requirement.specifier if each.operator in (">=", "~=", "==")]
    if len(bounds) != 1 or bounds[0].endswith("*"):
        raise ValueError(f"pyproject.toml: '{requirement}' needs one lower bound, such as '~=13.0.85'.")
    return f"{requirement.name}=={bounds[0]}"
