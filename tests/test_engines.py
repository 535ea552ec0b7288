"""Engines for several GPUs, and the views of an engine that tools get: drawings and NVTX ranges."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path

import nvidia.cu13
import pytest
import torch
from torch import Tensor

import castiron
from benchmarks.accuracy import Referee
from commands import export_to_file, refuse, succeed
from models import encoder, encoder_inputs
from support import NO_GPU, Target, as_module, runnable

pytestmark = pytest.mark.usefixtures("fresh_folder")


def test_a_gpu_takes_its_own_code_or_else_ptx() -> None:
    model, inputs = encoder(), encoder_inputs()
    export_to_file(model, inputs)
    refuse("castiron compile model.pt2 -o model.iron --target cpu,sm_90", "one processor, or")
    refuse("castiron compile model.pt2 -o model.iron --target sm_107", "use target compute_80")
    succeed("castiron compile model.pt2 -o model.iron --target compute_80,sm_90")
    assert json.loads(succeed("castiron inspect model.iron --json"))["targets"] == ["compute_80", "sm_90"]
    assert b".target sm_80" in Path("model.iron").read_bytes()
    if not torch.cuda.is_available():
        pytest.skip(NO_GPU)

    here = "sm_{}{}".format(*torch.cuda.get_device_capability())
    elsewhere = "sm_120" if here != "sm_120" else "sm_80"
    referee, inputs = Referee(model.cuda()), encoder_inputs(device="cuda")
    for targets, chosen in [(f"compute_80,{here}", here), (f"{elsewhere},compute_80", "compute_80")]:
        succeed(f"castiron compile model.pt2 -o model.iron --target {targets}")
        castiron.load("model.iron").save("again.iron")
        loaded = castiron.load("again.iron")
        assert loaded.report().architecture == chosen
        assert sorted(loaded.report().data["targets"]) == sorted(targets.split(","))
        referee.judge(loaded, inputs, {})
    succeed(f"castiron compile model.pt2 -o model.iron --target {elsewhere}")
    refuse("castiron bench model.iron", f"compiled for {elsewhere}, but the GPU is {here}")


def test_a_drawing_follows_the_data(cpu_target: Target) -> None:
    def forward(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return (x @ x).cumsum(0).exp(), y @ y

    square = torch.ones(64, 64)
    compiled = castiron.compile(as_module(forward), (square, square + 1), torch_executed_ops=["aten.cumsum"])
    compiled.save("model.iron")
    drawing = compiled.draw()
    assert succeed("castiron inspect model.iron --dot") == drawing

    titles = dict(re.findall(r'(n\d+) \[label="(.*?)\\n', drawing))
    follower = dict(re.findall(r"(n\d+) -> (n\d+)", drawing))

    def path_from(node: str) -> list[str]:
        return [titles[node], *(path_from(follower[node]) if node in follower else [])]

    assert path_from("n0") == ["x", "library_matmul", "aten.cumsum.default", "loop", "exp"]
    assert path_from("n1") == ["y", "library_matmul", "matmul_1"]


# What a profiler does to hear of ranges.
NVTX_LISTENER = r"""
#include <stdio.h>
#include <nvtx3/nvToolsExt.h>

static int push(const char* name) { return printf("range %s\n", name); }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks* callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable functions;
  unsigned count;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
  return 1;
}
"""


def test_nvtx_ranges_name_the_steps(default_target: Target) -> None:
    compiled = runnable(default_target, encoder(), encoder_inputs())
    compiled.save("model.iron")
    headers = f"-I{nvidia.cu13.__path__[0]}/include"
    command = ["cc", "-shared", "-fPIC", headers, "-xc", "-", "-o", "listener.so"]
    subprocess.run(command, input=NVTX_LISTENER, text=True, check=True)

    printed = succeed(
        "castiron bench model.iron --calls 1", CASTIRON_DEBUG="nvtx", NVTX_INJECTION64_PATH="./listener.so"
    )
    labels = [step.label for step in compiled.report().plans[0].steps]
    assert re.findall("(?m)^range (.*)", printed)[-len(labels) :] == labels
