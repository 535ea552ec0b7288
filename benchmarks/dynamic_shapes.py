"""One BERT engine for every batch and length: against static engines, and under requests of random sizes.

python -m benchmarks.dynamic_shapes --points 1x128 3x77 --requests 10000
"""

from __future__ import annotations

import argparse
import random
import time
from functools import partial

import torch
from torch import Tensor, nn
from torch.export import Dim

import castiron
from benchmarks.accuracy import Referee
from benchmarks.cases import padded_text
from benchmarks.timing import hardware, milliseconds_a_call, time_calls
from benchmarks.workloads import build

Size = tuple[int, int]

MOST_BATCH, MOST_TOKENS = 32, 512
POINTS = [
    (1, 1),
    (1, 9),
    (32, 1),
    (1, 40),
    (1, 128),
    (3, 77),
    (1, 512),
    (32, 16),
    (5, 200),
    (8, 128),
    (32, 40),
]
POINTS += [(7, 333), (29, 101), (17, 250), (32, 384), (32, 512)]
STUDIED_REQUESTS = 400  # more than a context keeps graphs for
CHECKED_REQUESTS = 8


def random_request(batch: int, tokens: int) -> tuple[Tensor, Tensor]:
    with torch.device("cuda"):
        return padded_text(batch, tokens)


def compile_for_all_sizes(model: nn.Module) -> castiron.Module:
    sizes = {0: Dim("batch", min=1, max=MOST_BATCH), 1: Dim("tokens", min=1, max=MOST_TOKENS)}
    return castiron.compile(model, random_request(2, 128), dynamic_shapes=((sizes, sizes),), strict=True)


def compare_with_static(dynamic: castiron.Module, referee: Referee, points: list[Size]) -> None:
    print("| Batch x tokens | Static, ms | Dynamic, ms | Ratio |\n|---|---|---|---|")
    for batch, tokens in points:
        request = random_request(batch, tokens)
        static = castiron.compile(referee.eager, request, strict=True)
        referee.judge(dynamic, request)
        times = time_calls([partial(static, *request), partial(dynamic, *request)])
        fixed, varying = (each.back_to_back_ms for each in times)
        print(f"| {batch} x {tokens} | {fixed:.3f} | {varying:.3f} | {varying / fixed:.2f} |", flush=True)


def latency_ms(engine: castiron.Module, request: tuple[Tensor, Tensor]) -> float:
    return milliseconds_a_call(partial(engine, *request), 1)


def print_spread(name: str, milliseconds: list[float]) -> None:
    p50, p99, most = torch.tensor(milliseconds).quantile(torch.tensor([0.5, 0.99, 1]))
    print(f"| {name} | {len(milliseconds)} | {p50:.3f} | {p99:.3f} | {most:.3f} |")


def mebibytes_outside_pytorch() -> float:
    free, total = torch.cuda.mem_get_info()
    return (total - free - torch.cuda.memory_reserved()) / 2**20


def serve_random_requests(engine: castiron.Module, referee: Referee, count: int) -> None:
    """Each request is waited for. Some are then repeated, to find what their first and second calls added."""
    draw = random.Random(0)
    sizes = [(draw.randint(1, MOST_BATCH), draw.randint(1, MOST_TOKENS)) for _ in range(count)]
    latency_ms(engine, random_request(MOST_BATCH, MOST_TOKENS))  # which allocates all the memory
    memory_before = mebibytes_outside_pytorch()
    latencies = [latency_ms(engine, random_request(*size)) for size in sizes]

    first_latencies: dict[Size, float] = {}
    for size, latency in zip(sizes, latencies, strict=True):
        first_latencies.setdefault(size, latency)
    # The earliest are the first to use each kernel, and the latest find the cache of shapes full.
    shapes = list(first_latencies)
    studied = list(dict.fromkeys(shapes[: STUDIED_REQUESTS // 2] + shapes[-STUDIED_REQUESTS // 2 :]))
    unseen_extras, warming_extras = [], []
    for size in studied:
        request = random_request(*size)
        repeats = [latency_ms(engine, request) for _ in range(5)]
        unseen_extras.append(first_latencies[size] - min(repeats))
        warming_extras.append(max(repeats) - min(repeats))
    growth = mebibytes_outside_pytorch() - memory_before
    for size in studied[:CHECKED_REQUESTS]:
        referee.judge(engine, random_request(*size))

    print("| Milliseconds | Samples | p50 | p99 | Most |\n|---|---|---|---|---|")
    print_spread("A request", latencies)
    print_spread("Extra for an unseen shape", unseen_extras)
    print_spread("Extra for the repeat that records its graph", warming_extras)
    print(f"\n{len(first_latencies)} shapes. GPU memory outside PyTorch's allocator grew {growth:.0f} MiB.\n")


def parse_size(text: str) -> Size:
    batch, tokens = text.split("x")
    return int(batch), int(tokens)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.dynamic_shapes", description=__doc__)
    parser.add_argument("--points", nargs="*", type=parse_size, default=POINTS)
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU here")

    torch.set_grad_enabled(False)
    model, _ = build("bert-b1-s128")
    start = time.perf_counter()
    engine = compile_for_all_sizes(model)
    seconds, report = time.perf_counter() - start, engine.report()
    print(hardware("cuda"))
    print(f"{len(report.plans)} plans and {len(report.kernels)} kernels, compiled in {seconds:.1f} s\n")

    referee = Referee(model)
    if arguments.requests:
        serve_random_requests(engine, referee, arguments.requests)
    compare_with_static(engine, referee, arguments.points)


if __name__ == "__main__":
    main()
