"""Runs clang-tidy on the project's C++, or on the files named, after a build.

A file that has passed is not checked again until it, a header of ours that it includes, or the configuration
changes. Passes are recorded by content in the user's cache folder, so every checkout shares them.
"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
OUR_FOLDERS = [ROOT / name for name in ("include", "src", "tests", "examples")]
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "castiron-tidy"


@dataclass
class Unit:
    source: Path
    arguments: list[str]  # for clang-tidy
    flags: str  # for the compiler
    reads: list[Path]

    def fingerprint(self, tool_version: str) -> str:
        setting = f"{tool_version} {self.source} {self.flags}".replace(str(ROOT), "")
        digest = hashlib.sha256(setting.encode())
        for path in [ROOT / ".clang-tidy", self.source, *sorted(self.reads)]:
            digest.update(path.read_bytes())
        return digest.hexdigest()


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def is_ours(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in OUR_FOLDERS)


def files_read() -> dict[Path, list[Path]]:
    """For each source file, those of ours that compiling it read. Ninja lists the source first."""
    reads = {}
    for record in output_of("ninja", "-C", BUILD, "-t", "deps").strip().split("\n\n"):
        names = [line.strip() for line in record.splitlines()[1:]]
        paths = [Path(os.path.normpath(BUILD / name)) for name in names if not name.startswith("/usr/")]
        reads[paths[0]] = [path for path in paths if is_ours(path)]
    return reads


def built_units() -> list[Unit]:
    # Clang's own omp.h comes in a package that conflicts with other versions of itself, so GCC's is used,
    # less one attribute that Clang cannot parse.
    gcc_headers = output_of("g++", "-print-file-name=include").strip()
    arguments = ["-p", str(BUILD), f"--extra-arg=-idirafter{gcc_headers}", "--extra-arg=-D__malloc__(...)="]

    commands = json.loads((BUILD / "compile_commands.json").read_text())
    flags = {Path(entry["file"]): entry["command"] for entry in commands}
    reads = files_read()
    if unbuilt := [source for source in flags if is_ours(source) and source not in reads]:
        sys.exit(f"{unbuilt[0]} has not been built. Run `make build` first.")
    return [Unit(source, arguments, flags[source], reads[source]) for source in flags if is_ours(source)]


def run_time_units() -> list[Unit]:
    """The headers that generated code is compiled against, which the build only embeds."""
    builtins = ROOT / "scripts/nvrtc_builtins.h"
    common = ["-xc++-header", "-std=c++17", "-Wall", "-Wextra", f"-I{ROOT}/src"]
    for_gpu = ["--target=nvptx64", "-march=sm_90a", "-DCASTIRON_DEPENDENT_LAUNCH=1", f"-include{builtins}"]

    # With no <cmath> there, `x != x` is how NaN is found.
    options = ["--checks=-misc-redundant-expression", "--"]

    shared = [*ROOT.glob("src/codegen/prelude/*.h"), *ROOT.glob("src/codegen/routines/*.h"), builtins]
    units = []
    for pattern, flags in [
        ("src/cpu/kernels/*.h", common),
        ("src/codegen/routines/*.h", common),
        ("src/cuda/kernels/*.cuh", common + for_gpu),
    ]:
        headers = list(ROOT.glob(pattern))
        units += [Unit(header, options + flags, " ".join(flags), shared + headers) for header in headers]
    return units


def check(unit: Unit, tool_version: str) -> bool:
    record = PASSES / unit.fingerprint(tool_version)
    if record.exists():
        return True
    result = subprocess.run(
        [CLANG_TIDY, "--quiet", unit.source, *unit.arguments], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    record.touch()
    return True


def main() -> int:
    chosen = [Path(name).resolve() for name in sys.argv[1:]] or OUR_FOLDERS
    units = built_units() + run_time_units()
    units = [unit for unit in units if any(unit.source.is_relative_to(path) for path in chosen)]
    tool_version = output_of(CLANG_TIDY, "--version")
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda unit: check(unit, tool_version), units))
    print(f"clang-tidy: {sum(passed)} of {len(units)} files pass")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
