"""Castiron and its peers, each made into a call with no arguments."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import castiron
from benchmarks.accuracy import Referee
from benchmarks.timing import Call, synchronize

# A "-graph" peer is captured and replayed as one CUDA graph, so it pays for no Python at all.
PEERS = ["eager", "eager-graph", "inductor", "inductor-graph"]


@dataclass
class Contender:
    name: str
    call: Call
    first_result_s: float | None = None  # from the nn.Module, so compiling is included
    error_ratio: float | None = None  # its error against a float64 run, over eager's


def prepare_castiron(model: nn.Module, inputs: tuple[Tensor, ...], portable: bool) -> Contender:
    """Raises AssertionError if the result breaks the accuracy contract: a wrong one is never timed."""
    start = time.perf_counter()
    compiled = castiron.compile(model, inputs, strict=True, portable=portable)
    compiled(*inputs)
    synchronize()
    seconds = time.perf_counter() - start

    referee = Referee(model)
    # The second call is judged too, since it is the first to replay whatever the runtime has cached.
    error_ratio = max(referee.judge(compiled, inputs) for _ in range(2))
    return Contender(
        "castiron-portable" if portable else "castiron", lambda: compiled(*inputs), seconds, error_ratio
    )


def prepare_peers(model: nn.Module, inputs: tuple[Tensor, ...], names: list[str]) -> list[Contender]:
    makers: dict[str, Callable[[], Callable[..., object]]] = {
        "eager": lambda: model,
        "inductor": lambda: _inductor(model),
    }
    contenders = []
    for name, make in makers.items():
        if name not in names and f"{name}-graph" not in names:
            continue
        plain = _first_call(name, make, inputs)
        if name in names:
            contenders.append(plain)
        if f"{name}-graph" in names:
            contenders.append(Contender(f"{name}-graph", _captured(plain.call)))
    return contenders


def _inductor(model: nn.Module) -> Callable[..., object]:
    from torch._inductor import config

    config.freezing = True
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, dynamic=False)


def _first_call(
    name: str, make: Callable[[], Callable[..., object]], inputs: tuple[Tensor, ...]
) -> Contender:
    start = time.perf_counter()
    function = make()
    function(*inputs)
    synchronize()
    return Contender(name, lambda: function(*inputs), time.perf_counter() - start)


def _captured(call: Call) -> Call:
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()

    def replay() -> object:
        graph.replay()
        return call  # which keeps alive the weights that the graph reads

    return replay
