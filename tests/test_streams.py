"""GPU work goes on the caller's stream and into the caller's graphs, with memory from PyTorch."""

from __future__ import annotations

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import castiron
from models import ENCODER_SHAPES, encoder, encoder_inputs
from support import Target, assert_same_bits, runnable

SLEEP_CYCLES = 100_000_000  # about 50 ms

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture
def compiled(gpu_target: Target) -> castiron.Module:
    return runnable(gpu_target, encoder(), encoder_inputs(), dynamic_shapes=ENCODER_SHAPES)


def test_work_is_ordered_on_the_current_stream(compiled: castiron.Module) -> None:
    calls = [encoder_inputs(device="cuda") for _ in range(4)]
    expected = [compiled(*call) for call in calls]
    staged = [torch.zeros_like(tensor) for tensor in calls[0]]
    torch.cuda.synchronize()

    results = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for call in calls:
            # Work on any other stream would read the inputs before they arrive.
            torch.cuda._sleep(SLEEP_CYCLES)
            torch._foreach_copy_(staged, call)
            results.append([output.clone() for output in compiled(*staged)])
    torch.cuda.synchronize()

    assert_same_bits(results, expected)


def test_streams_do_not_share_scratch_memory(compiled: castiron.Module) -> None:
    calls = [encoder_inputs(8, 256, device="cuda") for _ in range(32)]
    expected = [compiled(*call) for call in calls]
    streams = [torch.cuda.Stream() for _ in range(4)]
    torch.cuda.synchronize()

    results = []
    for index, call in enumerate(calls):
        with torch.cuda.stream(streams[index % len(streams)]):
            if index < len(streams):
                torch.cuda._sleep(SLEEP_CYCLES)  # so that the streams' calls pile up, then overlap
            results.append(compiled(*call))
    torch.cuda.synchronize()

    assert_same_bits(results, expected)


def test_each_thread_has_its_own_stream(compiled: castiron.Module) -> None:
    calls = [encoder_inputs(2, 10 + i % 3, device="cuda") for i in range(32)]
    expected = [compiled(*call) for call in calls]
    torch.cuda.synchronize()

    def serve(_: int) -> list[object]:
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            results = [compiled(*call) for call in calls]
        stream.synchronize()
        return results

    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(list(pool.map(serve, range(4))), [expected] * 4)


@pytest.mark.parametrize("warm", [True, False], ids=["warm", "first-call"])
def test_capture_into_the_callers_graph(compiled: castiron.Module, warm: bool) -> None:
    staged = encoder_inputs(device="cuda")
    stream = torch.cuda.Stream()
    if warm:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            compiled(*staged)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        captured = compiled(*staged)

    # A larger call on that stream needs more scratch memory. What the graph uses must stay the engine's.
    with torch.cuda.stream(stream):
        compiled(*encoder_inputs(8, 256, device="cuda"))
        bystanders = [torch.zeros(1 << 14, device="cuda") for _ in range(64)]
    torch.cuda.synchronize()

    for _ in range(3):
        inputs = encoder_inputs(device="cuda")
        torch._foreach_copy_(staged, inputs)
        graph.replay()
        assert_same_bits(captured, compiled(*inputs))
    assert not any(tensor.any() for tensor in bystanders)


@needs_gpu
def test_memory_comes_from_pytorch_and_goes_back() -> None:
    model, inputs = encoder().cuda(), encoder_inputs(device="cuda")
    gc.collect()
    before = torch.cuda.memory_allocated()

    compiled = castiron.compile(model, inputs)
    compiled(*inputs)
    assert torch.cuda.memory_allocated() >= before + compiled.report().memory.weight_bytes

    del compiled
    gc.collect()
    assert torch.cuda.memory_allocated() == before


@needs_gpu
def test_a_cpu_export_can_be_built_for_the_gpu() -> None:
    model, inputs = encoder(), encoder_inputs()
    retargeted = castiron.compile(model, inputs, target="cuda")
    on_gpu = tuple(tensor.cuda() for tensor in inputs)
    assert_same_bits(retargeted(*on_gpu), castiron.compile(model.cuda(), on_gpu)(*on_gpu))
