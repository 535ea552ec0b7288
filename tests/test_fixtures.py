"""Archives from each release of PyTorch, and engines of each format version, keep working."""

from __future__ import annotations

import platform
from pathlib import Path

import pytest
import torch

import castiron
from commands import succeed
from fixtures.archive import Sampler
from support import Target

FIXTURES = Path(__file__).with_name("fixtures")


def assert_is_the_sampler(compiled: castiron.Module) -> None:
    model = Sampler().eval()
    model.load_state_dict(compiled.state_dict())
    for length, sign in [(3, 1), (40, -1)]:
        ids, bias = torch.randint(10, (2, length)), sign * torch.rand(10)
        torch.testing.assert_close(compiled(ids, bias=bias), model(ids, bias=bias), atol=1e-4, rtol=1e-4)
    assert compiled.read_buffer("calls") == 2


@pytest.mark.usefixtures("fresh_folder")
@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.glob("*.pt2")))
def test_an_archive_compiles(cpu_target: Target, name: str) -> None:
    Path(name).symlink_to(FIXTURES / name)
    succeed(f"castiron compile {name} -o model.iron")
    assert_is_the_sampler(castiron.load("model.iron"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the engines hold x86-64 code")
@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.glob("*.iron")))
def test_an_engine_loads(cpu_target: Target, name: str) -> None:
    assert_is_the_sampler(castiron.load(FIXTURES / name))
