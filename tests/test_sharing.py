"""Tied weights, buffers that the caller sets, and engines that share theirs."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.export import Dim

import castiron
from support import NO_GPU, Target, build, check


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(512, 64)
        self.mix = nn.Linear(64, 64)
        self.head = nn.Linear(64, 512, bias=False)
        self.head.weight = self.embed.weight
        self.cache = nn.Buffer(torch.zeros(16, 64), persistent=False)
        self.calls = nn.Buffer(torch.tensor(10))
        self.temperature = nn.Buffer(torch.tensor(2.0))

    def forward(self, ids: Tensor, positions: Tensor | None = None) -> Tensor:
        if positions is not None:
            self.cache.index_copy_(0, positions, self.mix(self.embed(ids)))
            self.calls.add_(1)
        # A constant with the same name, but another value, in each program.
        shift = torch.tensor([float(positions is None)] * 64, device=ids.device)
        return self.head(self.cache.mean(0) + shift) / self.temperature


def tokens(target: Target, start: int, count: int) -> tuple[Tensor, Tensor]:
    positions = torch.arange(start, start + count, device=target.device)
    return positions * 7, positions


def compile_for(target: Target, model: nn.Module, example: Any, **options: Any) -> castiron.Module:
    if not target.can_run:
        pytest.skip(NO_GPU)
    return castiron.compile(model, example, strict=True, portable=target.portable, **options)


def test_tied_weights_are_held_once(target: Target, tmp_path: Path) -> None:
    model = Decoder()
    compiled = check(target, model, tokens(Target("cpu"), 0, 3))
    table_bytes = model.embed.weight.nbytes
    assert table_bytes <= compiled.report().memory.weight_bytes < 1.5 * table_bytes
    assert compiled.state_dict().keys() == model.state_dict().keys()
    assert torch.equal(compiled.state_dict()["head.weight"].cpu(), model.head.weight)

    compiled.save(tmp_path / "tied.iron")
    assert (tmp_path / "tied.iron").stat().st_size - compiled.report().memory.code_bytes < 1.5 * table_bytes


@pytest.mark.parametrize("through_files", [False, True])
def test_prefill_and_decode_share_a_cache(target: Target, through_files: bool, tmp_path: Path) -> None:
    model = Decoder().to(target.device)
    eager = copy.deepcopy(model)
    length = {0: Dim("length", min=2, max=16)}
    decode = compile_for(target, model, tokens(target, 0, 1))
    prefill = compile_for(target, model, tokens(target, 0, 4), dynamic_shapes=(length, length), share=decode)
    peek = compile_for(target, model, tokens(target, 0, 2)[:1], share=decode)
    if through_files:
        for name, engine in {"decode": decode, "prefill": prefill, "peek": peek}.items():
            engine.save(tmp_path / name)
        decode = castiron.load(tmp_path / "decode")
        prefill, peek = (castiron.load(tmp_path / name, share=decode) for name in ("prefill", "peek"))

    for _ in range(2):
        reference = copy.deepcopy(eager).requires_grad_(False)
        for engine, call in [
            (prefill, tokens(target, 0, 5)),
            (decode, tokens(target, 5, 1)),
            (peek, tokens(target, 0, 2)[:1]),
            (prefill, tokens(target, 6, 3)),
        ]:
            torch.testing.assert_close(engine(*call), reference(*call), atol=1e-4, rtol=1e-4)
        assert decode.read_buffer("calls") == 13
        prefill.reset_buffers()

    del decode
    assert prefill.read_buffer("calls") == 10
    assert not prefill.read_buffer("cache").any()


def test_buffers_can_be_set(target: Target) -> None:
    model = Decoder().to(target.device).requires_grad_(False)
    compiled = compile_for(target, model, tokens(target, 0, 2), mutable_buffers=["temperature"])
    assert sorted(compiled.buffer_names()) == ["cache", "calls", "temperature"]

    model.cache = torch.randn(64, 16, device=target.device).T
    model.temperature.fill_(0.5)
    compiled.set_buffer("cache", model.cache)
    compiled.set_buffer("temperature", model.temperature)
    call = tokens(target, 3, 2)
    torch.testing.assert_close(compiled(*call), model(*call), atol=1e-4, rtol=1e-4)
    compiled.reset_buffers("temperature")
    assert (compiled.read_buffer("temperature"), compiled.read_buffer("calls")) == (2, 11)

    for name, value, message in [
        ("cache", model.cache[1:], r"shape \[15, 64\]"),
        ("cache", model.cache.double(), "float64"),
        ("cache", 0, "must be a torch.Tensor"),
        ("mix.bias", model.mix.bias, "mutable_buffers"),
        ("cash", model.cache, "no weight named 'cash'"),
    ]:
        with pytest.raises(castiron.Error, match=message):
            compiled.set_buffer(name, value)


def test_what_cannot_be_shared_is_refused(cpu_target: Target) -> None:
    peek = build(cpu_target, Decoder(), tokens(cpu_target, 0, 2)[:1])
    with pytest.raises(castiron.Error, match=r"cannot share 'ca\w+'.*mutable_buffers"):
        castiron.compile(Decoder(), tokens(cpu_target, 0, 1), share=peek)
    with pytest.raises(castiron.Error, match="is float64"):
        castiron.compile(Decoder().double(), tokens(cpu_target, 0, 2)[:1], share=peek)
    with pytest.raises(castiron.Error, match="nothing to share"):
        castiron.compile(nn.Linear(2, 2), (torch.ones(2),), share=peek)
