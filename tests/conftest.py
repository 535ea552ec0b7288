"""The targets that tests run on."""

from __future__ import annotations

import gc
import os
from collections.abc import Generator
from pathlib import Path

import pytest
import torch

from support import GPU_PACK, NO_GPU, Target


def pytest_configure() -> None:
    # Workers share the cores. OpenMP's threads spin while they wait, so too many of them are very slow.
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # for the programs that tests start


def pytest_collection_finish() -> None:
    gc.freeze()  # the collector would otherwise walk PyTorch and transformers again and again


def available_target(name: str) -> Target:
    if name == "cpu" and GPU_PACK:
        pytest.skip("a GPU pack has no CPU back end")
    return Target(name)


@pytest.fixture(params=["cpu", "cuda", "cuda-portable"])
def target(request: pytest.FixtureRequest) -> Target:
    return available_target(request.param)


@pytest.fixture(params=["cpu", "cuda"])
def default_target(request: pytest.FixtureRequest) -> Target:
    """For tests of lowerings, which the portable path would only repeat."""
    return available_target(request.param)


@pytest.fixture(params=["cuda", "cuda-portable"])
def gpu_target(request: pytest.FixtureRequest) -> Target:
    return available_target(request.param)


@pytest.fixture
def hopper() -> Target:
    """For tests of the kernels that only sm_90 has."""
    return Target("cuda")


@pytest.fixture
def cpu_target() -> Target:
    return available_target("cpu")


@pytest.fixture
def device(default_target: Target) -> str:
    """For tests that are written as a user's script is, and so cannot stop after compiling."""
    if not default_target.can_run:
        pytest.skip("no GPU")
    return default_target.device


@pytest.fixture
def fresh_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Makes an empty folder the current one."""
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    """Reports a test as skipped if `check` could only compile, but not before its last `check`."""
    result = yield
    if any(isinstance(value, Target) and value.left_unrun for value in pyfuncitem.funcargs.values()):
        pytest.skip(NO_GPU)
    return result


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)
