"""Replacing an engine's weights, saving it without them, and streaming them."""

from __future__ import annotations

import copy
import gc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import castiron
from benchmarks.accuracy import Referee
from commands import export_to_file, refuse, succeed
from models import ENCODER_SHAPES, encoder, encoder_inputs
from support import NO_GPU, Target, assert_same_bits, build, runnable

pytestmark = pytest.mark.usefixtures("fresh_folder")


class Mixed(nn.Module):
    """Has weights that are joined, permuted, folded, tied, used as indices, and written."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(16, 64, 3, padding=1)
        self.norm = nn.BatchNorm2d(64)
        self.query, self.key, self.value, self.out, self.again = (nn.Linear(64, 64) for _ in range(5))
        self.again.weight = self.out.weight
        self.table = nn.Parameter(torch.randn(80))
        self.rows = nn.Buffer(torch.randperm(80)[:64])
        self.calls = nn.Buffer(torch.randint(100, ()))
        self.scale = nn.Buffer(torch.tensor(0.5), persistent=False)
        nn.init.normal_(self.norm.running_mean)
        nn.init.uniform_(self.norm.running_var, 1, 2)

    def forward(self, image: Tensor) -> Tensor:
        self.calls.add_(1)
        x = self.norm(self.convolution(image)).flatten(2).mT
        x = self.query(x) * self.key(x) + self.value(x)
        return self.again(self.out(x.cumsum(1) * self.scale)) + self.table[self.rows].exp()


def mixed(target: Target) -> Mixed:
    return Mixed().to(target.device, torch.float16 if target.is_gpu else torch.float32).eval()


def image_for(model: Mixed) -> Tensor:
    return torch.randn(2, 16, 4, 8).to(model.table)


def compile_mixed(target: Target, model: Mixed, image: Tensor, **options: Any) -> castiron.Module:
    if not target.can_run:
        pytest.skip(NO_GPU)
    return castiron.compile(model, (image,), portable=target.portable, **options)


def test_a_refit_gives_the_bits_of_a_fresh_compile(target: Target) -> None:
    first, second = mixed(target), mixed(target)
    image = image_for(first)
    options = {"torch_executed_ops": [torch.ops.aten.cumsum]}
    compile_mixed(target, first, image, **options).save("first.iron")
    fresh = compile_mixed(target, second, image, **options)
    loaded = castiron.load("first.iron")
    assert loaded.report().prepare
    assert loaded.report().host_calls
    original = [loaded(image) for _ in range(3)][-1]  # by now, from a CUDA graph

    loaded.refit({name: value.cpu() for name, value in second.state_dict().items()})
    assert_same_bits(loaded.state_dict(), fresh.state_dict())
    assert_same_bits(loaded(image), fresh(image))
    loaded.reset_buffers()
    assert loaded.read_buffer("calls") == second.calls

    # As merging a LoRA does, with a value that is not dense.
    update = (second.key.weight.T + 0.1 * torch.randn_like(second.key.weight)).contiguous().T
    loaded.refit({"key.weight": update, "norm.running_var": first.norm.running_var})
    second.load_state_dict({"key.weight": update, "norm.running_var": first.norm.running_var}, strict=False)
    Referee(second).judge(loaded, (image,), {})

    loaded.load_state_dict(first.state_dict())
    assert_same_bits(loaded(image), original)


def test_a_refused_refit_changes_nothing(default_target: Target) -> None:
    model = mixed(default_target)
    image = image_for(model)
    compiled = compile_mixed(default_target, model, image)
    expected, before = compiled(image), compiled.state_dict()

    other = mixed(default_target).state_dict()
    for change, words in [
        ({"unknown": other["table"]}, "no weight named 'unknown'"),
        ({"table": other["table"][1:]}, r"'table' is .* \[79\]"),
        ({"table": other["table"].double()}, "'table' is float64"),
        ({"table": other["table"].to("meta")}, "'table' must be"),
        ({"table": 1.5}, "must be a torch.Tensor"),
        ({"again.weight": other["out.weight"] + 1}, "different values"),
        ({"rows": other["rows"] + 1000}, "index out of range"),
    ]:
        with pytest.raises(castiron.Error, match=words):
            compiled.refit(other | change)
        assert_same_bits(compiled.state_dict(), before)
    assert_same_bits(compiled(image), expected)
    with pytest.raises(castiron.Error, match="state dict or safetensors"):
        compiled.refit(model)


def test_a_refit_reaches_sharers_and_not_copies(default_target: Target) -> None:
    model, other = mixed(default_target), mixed(default_target)
    image = image_for(model)
    lender = compile_mixed(default_target, model, image)
    borrower = compile_mixed(default_target, model, image, share=lender)
    independent, original = copy.deepcopy(lender), lender(image)

    borrower.refit(other.state_dict())
    expected = compile_mixed(default_target, other, image)(image)
    assert_same_bits([lender(image), borrower(image), independent(image)], [expected, expected, original])


def test_calls_see_a_refit_whole_or_not_at_all(default_target: Target) -> None:
    states = [encoder().state_dict() for _ in range(2)]
    compiled = runnable(default_target, encoder(), encoder_inputs())
    inputs = encoder_inputs(device=default_target.device)

    def refit_and_call(turn: int) -> Tensor:
        if turn % 5 == 0:
            compiled.refit(states[turn % 2])
            compiled.state_dict()
        return compiled(*inputs)[0]

    allowed = [refit_and_call(0), refit_and_call(5)]
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(refit_and_call, range(100)):
            assert any(torch.equal(result, each) for each in allowed)


def test_an_engine_without_weights_is_filled_from_shards(default_target: Target) -> None:
    model = mixed(default_target)
    image = image_for(model)
    compiled = compile_mixed(default_target, model, image)
    compiled.save("empty.iron", weights=False)
    state = model.state_dict()
    del state["out.weight"]  # a file holds a tied weight under one of its names
    save_file({"table": state.pop("table")}, "1.safetensors")
    save_file(state, "2.safetensors")

    loaded = castiron.load("empty.iron")
    loaded.refit("2.safetensors")
    assert loaded.missing_weights() == ["table"]
    with pytest.raises(castiron.Error, match=r"without weights.*'table'"):
        loaded(image)
    with pytest.raises(castiron.Error, match="so does an earlier file"):
        loaded.refit(["1.safetensors", "1.safetensors"])
    loaded.refit(["1.safetensors", "2.safetensors"])
    assert_same_bits(loaded(image), compiled(image))


def test_the_command_line_strips_and_fills(cpu_target: Target) -> None:
    model, x = nn.Linear(64, 64), torch.randn(2, 64)
    export_to_file(nn.Linear(64, 64), (x,))
    save_file({"input": x}, "x.safetensors")
    save_file(model.state_dict(), "weights.safetensors")
    save_file(model.state_dict() | {"extra": x}, "more.safetensors")
    succeed("castiron compile model.pt2 -o empty.iron --no-weights")

    refuse("castiron run empty.iron -i x.safetensors -o out.safetensors", "without weights")
    refuse("castiron refit empty.iron -w more.safetensors -o full.iron", "no weight named 'extra'")
    succeed("castiron refit empty.iron -w more.safetensors --skip-unknown -o full.iron")
    succeed("castiron run empty.iron -w weights.safetensors -i x.safetensors -o out.safetensors")
    assert_same_bits(load_file("out.safetensors"), castiron.load("full.iron")(x))
    torch.testing.assert_close(castiron.load("full.iron")(x), model(x))


def test_a_module_for_an_absent_gpu_can_be_refitted() -> None:
    compiled = castiron.compile(nn.Linear(8, 8), (torch.ones(2, 8),), target="sm_80")
    compiled.refit({"bias": torch.arange(8.0)})
    with pytest.raises(castiron.Error, match="shape"):
        compiled.refit({"bias": torch.ones(8), "weight": torch.ones(3)})
    assert torch.equal(compiled.state_dict()["bias"].cpu(), torch.arange(8.0))


def test_streamed_weights_give_the_same_bits(target: Target) -> None:
    compiled = runnable(target, encoder(), encoder_inputs(), dynamic_shapes=ENCODER_SHAPES)
    calls = [encoder_inputs(*sizes, device=target.device) for sizes in [(2, 24), (8, 200), (2, 24), (2, 24)]]
    expected = [compiled(*inputs) for inputs in calls]
    smallest, state = compiled.smallest_weight_budget(), compiled.state_dict()

    for budget in [smallest, (smallest + compiled.report().memory.weight_bytes) // 2, None]:
        compiled.set_weight_budget(budget)
        compiled.refit(encoder().state_dict())
        compiled.refit(state)
        assert_same_bits([compiled(*inputs) for inputs in calls], expected)
        assert_same_bits(compiled.state_dict(), state)
    with pytest.raises(castiron.Error, match=f"at least {smallest}"):
        compiled.set_weight_budget(smallest - 1)


def test_a_streamed_model_stays_within_its_budget_and_can_be_captured(gpu_target: Target) -> None:
    if not gpu_target.can_run:
        pytest.skip("no GPU")
    model = nn.Sequential(*[layer for _ in range(24) for layer in (nn.Linear(1024, 1024), nn.GELU())]).half()
    x = torch.randn(64, 1024, dtype=torch.float16, device="cuda")
    compiled = build(gpu_target, model, x)
    expected, memory = compiled(x), compiled.report().memory
    compiled.save("model.iron")
    del compiled
    gc.collect()

    torch.cuda.reset_peak_memory_stats()
    before, budget = torch.cuda.memory_allocated(), memory.weight_bytes // 4
    streamed = castiron.load("model.iron", weight_budget=budget)
    for _ in range(3):
        assert_same_bits(streamed(x), expected)
    assert torch.cuda.max_memory_allocated() - before < budget + memory.weight_bytes // 4

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = streamed(x)
    graph.replay()
    assert_same_bits(captured, expected)

    streamed.refit({name: -value for name, value in model.state_dict().items()})
    graph.replay()
    assert not torch.equal(captured, expected)
    assert_same_bits(captured, streamed(x))


def test_a_model_larger_than_the_gpus_memory(hopper: Target) -> None:
    if not hopper.can_run:
        pytest.skip(NO_GPU)
    model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(64))).half()
    x = torch.randn(8, 2048, dtype=torch.float16)
    program, x = torch.export.export(model, (x,)), x.cuda()
    expected = castiron.compile(program, target="cuda")(x)
    room = sum(each.nbytes for each in model.parameters()) * 3 // 4

    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room) / total)
    try:
        with pytest.raises(castiron.Error, match="cannot allocate"):
            castiron.compile(program, target="cuda")
        streamed = castiron.compile(program, target="cuda", weight_budget=room * 3 // 4)
        assert_same_bits(streamed(x), expected)
        streamed.set_weight_budget(room * 2 // 3)  # The two layouts do not fit side by side.
        with pytest.raises(castiron.Error, match="cannot allocate"):
            streamed.set_weight_budget(None)
        assert streamed.weight_budget == room * 2 // 3
        assert_same_bits(streamed(x), expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
