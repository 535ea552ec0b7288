"""The targets that tests run on."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from support import GPU_PACK, NO_GPU, Target


def available_target(name: str) -> Target:
    if name == "cpu" and GPU_PACK:
        pytest.skip("a GPU pack has no CPU back end")
    return Target(name)


@pytest.fixture(params=["cpu", "cuda", "cuda-portable"])
def target(request: pytest.FixtureRequest) -> Target:
    return available_target(request.param)


@pytest.fixture(params=["cuda", "cuda-portable"])
def gpu_target(request: pytest.FixtureRequest) -> Target:
    return available_target(request.param)


@pytest.fixture
def cpu_target() -> Target:
    return available_target("cpu")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    """Reports a test as skipped if `check` could only compile, but not before its last `check`."""
    result = yield
    if any(isinstance(value, Target) and value.left_unrun for value in pyfuncitem.funcargs.values()):
        pytest.skip(NO_GPU)
    return result
