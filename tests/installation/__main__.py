"""`make test-install` and `make test-floor`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from installation.environment import Environment
from installation.requirements import PROJECT, ROOT, lower_bounds, oldest_cmake, oldest_python

FIRST_USE = Path(__file__).with_name("first_use.py")

# Between them, these use every dependency. The rest of the suite tests the compiler.
FLOOR_TESTS = ["test_module.py", "test_torch_compile.py", "test_torch_tensorrt.py", "test_diffusers.py"]


def check_install(environment: Environment, source: str) -> None:
    environment.install(PROJECT["project"]["dependencies"])
    environment.run("pip", "install", "--quiet", source)
    environment.run("python", FIRST_USE)


def check_floor(environment: Environment, tests: list[str]) -> None:
    environment.install([*lower_bounds(), oldest_cmake()])
    with TemporaryDirectory(prefix="build-floor-", dir=ROOT) as build:  # where ccache's entries serve it
        environment.run("pip", "install", "--quiet", "--no-build-isolation", f"-Cbuild-dir={build}", ROOT)
    environment.run("python", FIRST_USE)
    environment.run("python", "-m", "pytest", "--quiet", "--numprocesses=1", *tests, cwd=ROOT)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m installation")
    commands = parser.add_subparsers(dest="command", required=True)
    install = commands.add_parser("install", help="install a wheel or a git URL, and use it")
    install.add_argument("source", help="an absolute path or a URL")
    install.add_argument("--python", default=sys.executable)
    floor = commands.add_parser("floor", help="build and test with every dependency at its lower bound")
    floor.add_argument("tests", nargs="*", default=[f"tests/{name}" for name in FLOOR_TESTS])
    floor.add_argument("--python", default=oldest_python())
    arguments = parser.parse_args()

    with TemporaryDirectory() as folder:
        environment = Environment(Path(folder), arguments.python)
        if arguments.command == "install":
            check_install(environment, arguments.source)
        else:
            check_floor(environment, arguments.tests)


if __name__ == "__main__":
    main()
