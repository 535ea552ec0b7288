"""Weights in a .pt2 archive: read with their own strides, and refused where the bytes do not back them."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn

import castiron
from commands import PROGRAMS, replace_entry
from support import Target

WEIGHT_LIST = "model/data/weights/model_weights_config.json"


class SharedStorage(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        whole = torch.arange(24.0).reshape(4, 6)
        self.whole = nn.Buffer(whole)
        self.part = nn.Buffer(whole[1:, 1::2].T)
        self.hidden = nn.Buffer(torch.tensor([1, 2, 3], dtype=torch.int8), persistent=False)
        self.nothing = nn.Buffer(torch.zeros(0, 3))
        self.constant = torch.tensor(0.5, dtype=torch.bfloat16)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x * self.part + self.hidden, self.nothing]) * self.constant + self.whole[0, 3:]


@pytest.fixture
def archive(cpu_target: Target, tmp_path: Path) -> Path:
    path = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(SharedStorage(), (torch.ones(3),)), path)
    return path


def compile_archive(archive: Path) -> subprocess.CompletedProcess[str]:
    command = [PROGRAMS / "castiron", "compile", archive, "-o", archive.with_suffix(".iron")]
    return subprocess.run(command, capture_output=True, text=True)


def assert_refused(archive: Path, words: str) -> None:
    result = compile_archive(archive)
    assert result.returncode > 0
    assert words in result.stderr
    assert not archive.with_suffix(".iron").exists()


def test_weights_keep_their_strides_and_sample_inputs_are_not_read(archive: Path) -> None:
    replace_entry(archive, "model/data/sample_inputs/model.pt", lambda _: b"not a pickle")
    result = compile_archive(archive)
    assert result.returncode == 0, result.stderr

    compiled, eager = castiron.load(archive.with_suffix(".iron")), SharedStorage()
    x = torch.tensor([1.0, 10.0, 100.0])
    assert torch.equal(compiled(x), eager(x))
    assert compiled.state_dict().keys() == eager.state_dict().keys()


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("use_pickle", True, "pickle"),
        ("path_name", "weight_99", "no entry"),
        ("storage_offset", {"as_int": 8}, "needs 100 bytes, but 96 are stored"),
        ("strides", [{"as_int": -1}, {"as_int": 1}], "negative"),
        ("strides", [{"as_int": 2**62}, {"as_int": 2**62}], "overflow"),
        ("sizes", [{"as_int": 2}, {"as_int": 3}], "part"),
    ],
)
def test_a_weight_that_is_not_what_it_claims(archive: Path, field: str, value: Any, words: str) -> None:
    def change(text: bytes) -> bytes:
        weights = json.loads(text)
        entry = weights["config"]["part"]
        (entry if field in entry else entry["tensor_meta"])[field] = value
        return json.dumps(weights).encode()

    replace_entry(archive, WEIGHT_LIST, change)
    assert_refused(archive, words)


def test_a_flipped_bit_in_a_weight(archive: Path) -> None:
    contents = bytearray(archive.read_bytes())
    contents[contents.index(SharedStorage().whole.numpy().tobytes()) + 10] ^= 1
    archive.write_bytes(contents)
    assert_refused(archive, "damaged")


def test_a_checkpoint_is_not_an_archive(archive: Path) -> None:
    torch.save(SharedStorage().state_dict(), archive)
    assert_refused(archive, "not a .pt2 archive")
