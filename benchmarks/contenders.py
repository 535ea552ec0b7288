"""Castiron and its peers, each made into a call with no arguments."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ShapesCollection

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


def _for_any_batch(model: nn.Module, inputs: tuple[Tensor, ...]) -> nn.Module:
    """Export takes an example of one for a fixed size, so that is doubled."""
    example = tuple(torch.cat([x, x]) if len(x) == 1 else x for x in inputs)
    sizes = ShapesCollection()
    for x in example:
        sizes[x] = {0: Dim.DYNAMIC}
    return castiron.compile(model, example, dynamic_shapes=sizes, strict=True)


WAYS: dict[str, Callable[[nn.Module, tuple[Tensor, ...]], Any]] = {
    "castiron": partial(castiron.compile, strict=True),
    "castiron-portable": partial(castiron.compile, strict=True, portable=True),
    "castiron-dynamic": _for_any_batch,
    "castiron-backend": lambda model, inputs: torch.compile(model, backend="castiron", dynamic=False),
}


def prepare_castiron(model: nn.Module, inputs: tuple[Tensor, ...], way: str) -> Contender:
    """Raises AssertionError if the result breaks the accuracy contract: a wrong one is never timed."""
    start = time.perf_counter()
    compiled = WAYS[way](model, inputs)
    compiled(*inputs)
    synchronize()
    seconds = time.perf_counter() - start

    referee = Referee(model)
    # The second call is judged too, since it is the first to replay whatever the runtime has cached.
    error_ratio = max(referee.judge(compiled, inputs) for _ in range(2))
    return Contender(way, lambda: compiled(*inputs), seconds, error_ratio)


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
            try:
                contenders.append(Contender(f"{name}-graph", _captured(plain.call)))
            except RuntimeError as error:  # Some models wait for the device, or copy from the host.
                print(f"{name} cannot be captured: {error}", file=sys.stderr)
    return contenders


def _inductor(model: nn.Module) -> Callable[..., object]:
    from torch._inductor import config

    config.freezing = True
    # Many workloads share a wrapper's code, and past this limit they would quietly run in eager.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
    return torch.compile(model, dynamic=False)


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
