"""Bad indices, exhausted memory, leaks, interruptions, missing tools, and awkward or oversized files."""

from __future__ import annotations

import gc
import json
import os
import pty
import re
import signal
import subprocess
import threading
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.export import Dim

import castiron
from castiron import _export, _native
from commands import PROGRAMS, execute, export_to_file, refuse, replace_entry, succeed
from support import Target, assert_same_bits, runnable

pytestmark = pytest.mark.usefixtures("fresh_folder")

GRAPH = "model/models/model.json"
COMPILE = "castiron compile model.pt2 -o model.iron"


class Cache(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(10, 64)
        self.rows = nn.Buffer(torch.ones(8, 64))
        self.counts = nn.Buffer(torch.zeros(8, dtype=torch.int64))

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        self.rows.index_put_((positions,), self.embed(ids))
        self.counts.index_add_(0, positions, torch.ones_like(positions))
        return self.rows.sum(0) + self.counts[0]


def test_a_bad_index_fails_only_its_call(target: Target) -> None:
    model = Cache().to(target.device)
    good, bad = torch.tensor([[2, 3], [2, 99]], device=target.device)
    runnable(target, model, (good, good + 1)).save("model.iron")
    compiled = castiron.load("model.iron", check_indices=True)

    # Position 0 stands in for a bad one, and must keep what it holds.
    for _ in range(3):
        for ids, positions in [(bad, good), (good, bad)]:
            with pytest.raises(castiron.Error, match="index out of range in"):
                compiled(ids, positions)
        torch.testing.assert_close(compiled(good, good), model(good, good))


def test_running_out_of_gpu_memory_fails_only_its_call(gpu_target: Target) -> None:
    def forward(x: Tensor) -> Tensor:
        return (x @ x.T).sort().values.sum(1)

    x = torch.randn(32, 1, device=gpu_target.device)
    compiled = runnable(gpu_target, forward, x, dynamic_shapes=({0: Dim("rows", max=1 << 18)},))
    expected = [compiled(x) for _ in range(3)][-1]
    with pytest.raises(castiron.Error, match="cannot allocate"):
        compiled(x.new_ones(1 << 18, 1))  # the product alone is 256 GiB
    assert_same_bits([compiled(x), compiled(x)], [expected, expected])


def test_a_thousand_loads_leak_nothing(default_target: Target) -> None:
    model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64))
    x = torch.ones(2, 64, device=default_target.device)
    runnable(default_target, model, x).save("model.iron")

    def usage_after(loads: int) -> tuple[int, ...]:
        for _ in range(loads):
            castiron.load("model.iron")(x)
        gc.collect()
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        mappings = Path("/proc/self/maps").read_text()
        files = len(os.listdir("/proc/self/fd")) + len(re.findall("castiron-kernels|model.iron", mappings))
        return resident_pages, files, torch.cuda.memory_allocated() if default_target.is_gpu else 0

    pages_before, *held_before = usage_after(100)
    pages_after, *held_after = usage_after(1000)
    assert held_after == held_before
    assert (pages_after - pages_before) * os.sysconf("SC_PAGE_SIZE") < 1000 * 2048


def test_ctrl_c_reaches_python_while_kernels_are_built() -> None:
    handled = threading.Event()
    handled_during_the_build = []

    def interrupt(*_: Any) -> None:
        handled.set()
        raise KeyboardInterrupt

    def load(key: str) -> None:
        if not handled_during_the_build:
            handled_during_the_build.append(False)
            os.kill(os.getpid(), signal.SIGINT)
        handled_during_the_build[0] = handled.wait(timeout=30)

    exported = torch.export.export(nn.ReLU(), (torch.ones(3),))
    cache = _native.CacheOptions()
    cache.load = load
    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            _native.compile(
                _export.graph_json(exported, exported.graph_module), "sm_90", False, False, False, cache=cache
            )
    finally:
        signal.signal(signal.SIGINT, previous)
    assert handled_during_the_build == [True]


def fake_compiler(body: str) -> dict[str, str]:
    """The environment in which `c++` is a script that has a version, and otherwise does `body`."""
    Path("tools").mkdir(exist_ok=True)
    Path("tools/c++").write_text(f'#!/bin/sh\n[ "$1" = -v ] && exit\n{body}\n')
    Path("tools/c++").chmod(0o700)
    return {"PATH": f"{Path.cwd()}/tools:{os.environ['PATH']}", "TMPDIR": str(Path.cwd())}


def test_a_terminal_sees_progress_and_ctrl_c_leaves_nothing() -> None:
    export_to_file(nn.ReLU(), (torch.ones(3),))
    environment = os.environ | fake_compiler("exec sleep 60")
    screen, terminal = pty.openpty()
    command = [PROGRAMS / "castiron", *COMPILE.split()[1:], "--no-cache"]
    with subprocess.Popen(command, stderr=terminal, env=environment, start_new_session=True) as process:
        os.close(terminal)
        assert b"building kernels, 0 of 1" in os.read(screen, 1000)
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 1
    assert b"interrupted" in os.read(screen, 1000)
    os.close(screen)
    assert sorted(os.listdir()) == ["model.pt2", "tools"]


def test_what_is_missing_or_too_old_is_named(cpu_target: Target) -> None:
    export_to_file(nn.ReLU(), (torch.ones(3),))
    succeed(COMPILE)
    succeed("castiron compile model.pt2 -o gpu.iron --target sm_90")
    refuse(COMPILE, r"does not start .*: install g\+\+ 11", PATH="")
    old = fake_compiler("echo bad value for -march >&2; exit 1")
    refuse(f"{COMPILE} --no-cache", r"too old .*bad value.*: install g\+\+ 11", **old)

    driver = 'extern "C" int cuDriverGetVersion(int* version) { *version = 12040; return 0; }'
    subprocess.run(
        ["c++", "-shared", "-xc++", "-", "-o", "libcuda.so.1"], input=driver, text=True, check=True
    )
    refuse("castiron bench gpu.iron", r"supports CUDA 12\.4, .*: install driver 580", LD_LIBRARY_PATH=".")
    for library, command, package in [
        ("libcuda.so.1", "castiron bench gpu.iron", "driver 580"),
        ("libcublasLt.so.13", "castiron bench gpu.iron", "nvidia-cublas"),
        ("libnvrtc.so.13", f"{COMPILE} --target sm_90", "nvidia-cuda-nvrtc"),
        ("libcastiron_cpu.so", "castiron bench model.iron", "libdnnl"),
    ]:
        Path(library).write_text("not a library")
        refuse(command, f"install {package}", LD_LIBRARY_PATH=".")


def test_files_past_the_limits_are_refused(cpu_target: Target) -> None:
    export_to_file(nn.ReLU(), (torch.ones(3),))
    succeed(COMPILE)
    original = Path("model.pt2").read_bytes()

    def many_axes(text: bytes) -> bytes:
        graph = json.loads(text)
        for record in graph["graph_module"]["graph"]["tensor_values"].values():
            record["sizes"] = record["strides"] = [{"as_int": 1}] * 65
        return json.dumps(graph).encode()

    for change, words in [(many_axes, "65 axes"), (lambda _: b"[" * 100_000, "nested more than 1000")]:
        replace_entry(Path("model.pt2"), GRAPH, change)
        refuse(COMPILE, words)
        Path("model.pt2").write_bytes(original)
    with zipfile.ZipFile("model.pt2", "a") as archive:
        archive.getinfo(GRAPH).file_size = 1 << 31
        archive.writestr("model/padding", "")  # so that the directory is written again
    refuse(COMPILE, "claims 2147483648 bytes")

    for header, words in [
        (b"[" * 100_000, "nested more than 1000"),
        (b'{"input": {"dtype": "U8", "shape": %a, "data_offsets": [0, 1]}}' % ([1] * 65), "65 axes"),
        (b'{"input": {"dtype": "U8", "shape": %a, "data_offsets": [0, 0]}}' % [0, 2**49], "over the limit"),
    ]:
        Path("x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"x")
        refuse("castiron run model.iron -i x.safetensors -o out.safetensors", words)


AWKWARD = "mark\"'\n{0}%s*/\\N&lt;$(touch x)\x1b[2J\u00e9"


def test_names_stay_text(default_target: Target) -> None:
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU())
    x = torch.randn(2, 8)
    export_to_file(model, (x,))
    for entry in GRAPH, "model/data/weights/model_weights_config.json":
        pattern = rb'"(gelu|0\.bias)"|(?<="stack_trace": )"(?:\\.|[^"\\])*"'
        replace_entry(
            Path("model.pt2"),
            entry,
            lambda text, pattern=pattern: re.sub(pattern, lambda _: json.dumps(AWKWARD).encode(), text),
        )

    result = execute(f"{COMPILE} --target {default_target.compile_target}", CASTIRON_DEBUG="source")
    assert result.returncode == 0, result.stderr
    assert "KERNEL" in result.stderr
    assert "mark" not in result.stderr

    report = json.loads(succeed("castiron inspect model.iron --json"))
    assert report["outputs"][0]["name"] == report["weights"][1]["name"] == AWKWARD
    assert r"""mark"'\x0a{0}%s*/\N&lt;$(touch x)\x1b[2J""" in succeed("castiron inspect model.iron")
    assert r"""mark\"'\\x0a{0}%s*/\\N&amp;lt;""" in succeed("castiron inspect model.iron --dot")
    if not default_target.can_run:
        return

    np.save("x.npy", x.numpy())
    save_file({AWKWARD: torch.ones(3)}, "wrong.safetensors")
    run = "castiron run model.iron -i input=x.npy -o out.safetensors"
    refuse(f"{run} -w wrong.safetensors", r"\\x1b\[2J")
    succeed(run)
    torch.testing.assert_close(load_file("out.safetensors")[AWKWARD], model(x))
    succeed("castiron bench model.iron --calls 1 --trace trace.json")
    assert AWKWARD in json.loads(Path("trace.json").read_text())["traceEvents"][-1]["args"]["nodes"]
