"""A new virtual environment. It borrows what it can from the running one, since PyTorch alone is 5 GB."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement


class Environment:
    def __init__(self, folder: Path, python: str) -> None:
        subprocess.run([python, "-m", "venv", folder], check=True)
        self.folder = folder
        (self.packages,) = folder.glob("lib/python3.*/site-packages")

    def run(self, *command: str | Path, cwd: Path | None = None) -> None:
        """Nothing of the checkout is on any search path, unless `cwd` puts it there."""
        variables = {name: value for name, value in os.environ.items() if name not in _SEARCH_PATHS}
        variables["PATH"] = f"{self.folder}/bin:{os.defpath}"
        print("+", *command, flush=True)
        subprocess.run(command, check=True, cwd=cwd or self.folder, env=variables)

    def install(self, requirements: list[str]) -> None:
        self._borrow(map(Requirement, requirements), set())
        self.download(requirements)

    def download(self, requirements: list[str]) -> None:
        self.run("pip", "install", "--quiet", "--no-compile", *requirements)

    def add_command(self, name: str, program: str) -> None:
        if (path := shutil.which(program)) is None:
            raise FileNotFoundError(f"{program} is not on the PATH.")
        (self.folder / "bin" / name).symlink_to(path)

    def _borrow(self, requirements: Iterable[Requirement], seen: set[str]) -> None:
        """Links each file, so that pip can still replace a package without touching the original."""
        requirements = list(requirements)
        found = [(each, _installed(each.name)) for each in requirements]
        found = [(each, installed) for each, installed in found if installed and installed.name not in seen]
        seen.update(installed.name for _, installed in found)
        for requirement, installed in found:
            if installed.version in requirement.specifier and self._can_use(installed):
                self._link(installed)
        for requirement, installed in found:
            self._borrow(_dependencies(installed, requirement.extras), seen)

    def _can_use(self, installed: metadata.Distribution) -> bool:
        if any(metadata.distributions(name=installed.name, path=[str(self.packages)])):
            return False  # Python 3.11 brings its own setuptools, and the two would be mixed.
        is_same_python = self.packages.parent.name == f"python3.{sys.version_info.minor}"
        return is_same_python or "-none-" in (installed.read_text("WHEEL") or "")

    def _link(self, installed: metadata.Distribution) -> None:
        for file in installed.files or ():
            link = self.packages / file
            if ".." not in file.parts and not link.is_symlink() and not link.exists():  # not its commands
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(installed.locate_file(file))


_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV")


def _installed(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)


def _dependencies(installed: metadata.Distribution, extras: set[str]) -> list[Requirement]:
    return [
        each
        for each in map(Requirement, installed.requires or ())
        if each.marker is None or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras))
    ]
