"""`make test-install`, `make test-floor` and `make test-newest`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from installation.environment import Environment
from installation.requirements import (
    OLDEST_KERNEL_COMPILER,
    PROJECT,
    ROOT,
    lower_bounds,
    oldest_cmake,
    oldest_python,
    unbounded_requirements,
)

FIRST_USE = Path(__file__).with_name("first_use.py")

# The fronts, which lean on PyTorch's internals, and then a user of each other dependency.
FRONTS = ["module", "errors", "host_calls", "torch_compile", "torch_tensorrt", "verify", "autocast"]
OTHERS = ["diffusers", "refit", "cli", "conformance", "chart"]


def check_install(environment: Environment, source: str) -> None:
    environment.install(PROJECT["project"]["dependencies"])
    environment.run("pip", "install", "--quiet", source)
    environment.run("python", FIRST_USE)


def check_floor(environment: Environment, tests: list[str]) -> None:
    environment.install([*lower_bounds(), oldest_cmake()])
    build(environment, "--no-build-isolation")
    environment.add_command("c++", OLDEST_KERNEL_COMPILER)
    run_tests(environment, tests)


def check_newest(environment: Environment, tests: list[str]) -> None:
    environment.download(unbounded_requirements())
    build(environment)
    run_tests(environment, tests)


def build(environment: Environment, *options: str) -> None:
    with TemporaryDirectory(prefix="build-", dir=ROOT) as folder:  # where ccache's entries serve it
        environment.run("pip", "install", "--quiet", *options, f"-Cbuild-dir={folder}", ROOT)


def run_tests(environment: Environment, tests: list[str]) -> None:
    environment.run("python", FIRST_USE)
    environment.run("python", "-m", "pytest", "--quiet", "--numprocesses=1", *tests, cwd=ROOT)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m installation")
    commands = parser.add_subparsers(required=True)
    install = commands.add_parser("install", help="install a wheel or a git URL, and use it")
    install.add_argument("subject", metavar="source", help="an absolute path or a URL")
    install.add_argument("--python", default=sys.executable)
    install.set_defaults(check=check_install)

    tests = [f"tests/test_{name}.py" for name in FRONTS + OTHERS]
    for name, check, python, purpose in [
        ("floor", check_floor, oldest_python(), "build and test with every dependency at its lower bound"),
        ("newest", check_newest, sys.executable, "build and test with the newest release of each package"),
    ]:
        command = commands.add_parser(name, help=purpose)
        command.add_argument("subject", metavar="tests", nargs="*", default=tests)
        command.add_argument("--python", default=python)
        command.set_defaults(check=check)
    arguments = parser.parse_args()

    with TemporaryDirectory() as folder:
        arguments.check(Environment(Path(folder), arguments.python), arguments.subject)


if __name__ == "__main__":
    main()
