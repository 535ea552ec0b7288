"""A compiled module stands in for the original: arguments, results, weights, saving and reports."""

from __future__ import annotations

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

import castiron
from models import ENCODER_SHAPES, Accumulator, encoder, encoder_inputs
from support import Call, Target, as_module, assert_same_bits, build, check, runnable


class Extremes(NamedTuple):
    low: Tensor
    high: Tensor


def test_nested_arguments_and_results(target: Target) -> None:
    def model(pair: list[Tensor], named: dict[str, Tensor]) -> Any:
        total = pair[0] + pair[1]
        return {"sum": total, "rest": [named["a"] * 2, (None, named["b"] - total, 7)]}

    def arguments() -> tuple[Any, ...]:
        return [torch.randn(3), torch.randn(3)], {"a": torch.randn(2), "b": torch.randn(3)}

    pair, named = arguments()
    check(target, model, arguments(), (pair, dict(reversed(named.items()))))


def test_output_classes_survive_saving(cpu_target: Target, tmp_path: Path) -> None:
    def model(x: Tensor) -> Any:
        return BaseModelOutput(last_hidden_state=x + 1, attentions=(x * 2,)), Extremes(x - 1, x + 2)

    x = torch.randn(4)
    check(cpu_target, model, x).save(tmp_path / "model.iron")
    output, extremes = castiron.load(tmp_path / "model.iron")(x)

    assert type(output) is BaseModelOutput
    assert output.hidden_states is None
    assert type(extremes) is Extremes
    assert_same_bits((output, extremes), model(x))


def test_arguments_bind_as_the_originals_do(cpu_target: Target, tmp_path: Path) -> None:
    def model(x: Tensor, unused: Any = None, y: Any = None, *, z: Tensor, scale: float = 2.0) -> Tensor:
        return (x - y) * scale - z

    x, y, z = torch.randn(3, 4)
    calls = [
        Call((x,), {"z": z, "y": y, "scale": 2.0}),
        Call((x,), {"y": y, "z": z}),
        Call((), {"z": z, "y": y, "x": x, "unused": None}),
        Call((x, None, y), {"z": z}),
    ]
    compiled = check(cpu_target, model, *calls)
    compiled.save(tmp_path / "model.iron")
    loaded = castiron.load(tmp_path / "model.iron")
    for call in calls:
        assert_same_bits(loaded(*call.args, **call.kwargs), compiled(x, y=y, z=z))


def test_variadic_arguments(cpu_target: Target) -> None:
    check(cpu_target, lambda first, *rest: first - rest[0] * rest[1], tuple(torch.randn(3, 4)))


def test_exported_program_gives_the_same_bits(cpu_target: Target) -> None:
    model, (ids, extra) = encoder(), encoder_inputs()
    exported = castiron.compile(torch.export.export(model, (ids,), {"extra": extra}), strict=True)
    assert_same_bits(exported(extra=extra, ids=ids), castiron.compile(model, (ids, extra))(ids, extra))


def test_dynamic_model_that_relies_on_fused_attentions_strides(cpu_target: Target) -> None:
    def model(x: Tensor) -> Tensor:
        heads = x.unflatten(-1, (2, 16)).transpose(1, 2)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).view(x.shape)

    sizes = {"x": {1: torch.export.Dim("length", max=64)}}
    check(cpu_target, model, torch.randn(2, 24, 32), torch.randn(2, 37, 32), dynamic_shapes=sizes)


def test_unused_results_may_have_any_dtype() -> None:
    """This op also returns its random state, as uint64. Meta tensors let it be traced without a GPU."""

    def attend(q: Tensor) -> Any:
        return torch.ops.aten._scaled_dot_product_flash_attention(q, q, q)

    q = torch.empty(1, 2, 16, 64, dtype=torch.float16, device="meta")
    compiled = castiron.compile(as_module(lambda q: attend(q)[0]), (q,), strict=True, target="sm_90")
    assert "attention" in [step.kind for step in compiled.report().plans[0].steps]
    with pytest.raises(castiron.Error, match="uint64"):
        castiron.compile(as_module(lambda q: attend(q)[6]), (q,), strict=True, target="sm_90")


def test_inputs_with_any_strides_and_alignment(target: Target) -> None:
    ids, extra = encoder_inputs()
    transposed = (ids.T.contiguous().T, extra.mT.contiguous().mT)
    misaligned = tuple(torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape) for x in (ids, extra))
    strided = tuple(x.repeat_interleave(2, dim=1)[:, ::2] for x in (ids, extra))
    broadcast = tuple(x[:1].expand(x.shape) for x in (ids, extra))
    check(target, encoder(), (ids, extra), transposed, misaligned, strided, broadcast)


def test_a_permuted_example_sets_the_order_that_is_read(target: Target) -> None:
    def forward(image: Tensor, total: Tensor) -> Any:
        total[:, 0] += image.sum((0, 1))[:, 0]
        return image.permute(0, 2, 3, 1) * 2, image + total

    image, total = torch.randn(2, 3, 4, 5), torch.randn(4, 5)
    last = image.to(memory_format=torch.channels_last)
    compiled = check(target, forward, (last, total.T.contiguous().T), (image, total), (last.flip(0), total))
    assert compiled.report().data["inputs"][0]["shape"] == [2, 3, 4, 5]


def test_outputs_belong_to_the_caller(target: Target) -> None:
    compiled = runnable(target, encoder(), encoder_inputs(), dynamic_shapes=ENCODER_SHAPES)
    # Every call's tensors stay alive, so each has new addresses. Shapes come back after others.
    sizes = [(2, 24), (2, 24), (2, 24), (8, 200), (1, 3), (2, 24), (8, 200)]
    calls = [encoder_inputs(batch, length, device=target.device) for batch, length in sizes]
    first_results = [[output.clone() for output in compiled(*call)] for call in calls]

    results = [compiled(*(tensor.clone() for tensor in call)) for call in reversed(calls)]

    assert_same_bits(results[::-1], first_results)


def test_same_input_gives_same_bits(target: Target) -> None:
    compiled = runnable(target, encoder(), encoder_inputs(4, 100))
    inputs = encoder_inputs(4, 100, device=target.device)
    first = compiled(*inputs)
    for _ in range(50):
        assert_same_bits(compiled(*inputs), first)


def test_threads_share_a_module(target: Target) -> None:
    compiled = runnable(target, encoder(), encoder_inputs(), dynamic_shapes=ENCODER_SHAPES)
    calls = [encoder_inputs(2, 10 + i % 7, device=target.device) for i in range(64)]
    expected = [compiled(*call) for call in calls]
    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(list(pool.map(lambda call: compiled(*call), calls)), expected)


def test_a_call_releases_the_gil(cpu_target: Target) -> None:
    """Only then can another thread see an input that is half written."""
    x = torch.zeros(1 << 22)
    compiled = runnable(cpu_target, lambda x: x.add_(1)[0].clone(), x)
    values = x.numpy().data

    def call_until_seen() -> None:
        while not is_seen and values[0] < 5000:
            compiled(x)

    is_seen = False
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(call_until_seen)
        while not (is_seen or calls.done()):
            is_seen = values[0] > values[-1]
    calls.result()
    assert is_seen


def test_weights_are_copied_and_can_be_read_back(target: Target) -> None:
    model = encoder().to(target.device)
    original = {name: weight.clone() for name, weight in model.state_dict().items()}
    compiled = castiron.compile(
        model, encoder_inputs(device=target.device), target=target.compile_target, portable=target.portable
    )
    for weight in [*model.state_dict().values(), *compiled.state_dict().values()]:
        weight.zero_()
    del model
    gc.collect()

    torch.testing.assert_close(dict(compiled.state_dict()), original, rtol=0, atol=0)
    assert set(nn.Sequential(compiled).state_dict()) == {f"0.{name}" for name in original}


def test_save_and_load_give_the_same_bits(target: Target, tmp_path: Path) -> None:
    compiled = runnable(target, encoder(), encoder_inputs(), dynamic_shapes=ENCODER_SHAPES)
    compiled.save(tmp_path / "model.iron")
    loaded = castiron.load(str(tmp_path / "model.iron"))

    inputs = encoder_inputs(3, 50, device=target.device)
    assert_same_bits(loaded(*inputs), compiled(*inputs))
    assert_same_bits(loaded.state_dict(), compiled.state_dict())
    assert loaded.report().data == compiled.report().data


def test_buffers_carry_over_calls_and_saves(target: Target, tmp_path: Path) -> None:
    compiled = runnable(target, Accumulator(), torch.ones(3, 5))
    ones = torch.ones(3, 5, device=target.device)
    first, second = compiled(ones), compiled(ones)
    compiled.save(tmp_path / "model.iron")
    third = castiron.load(tmp_path / "model.iron")(ones)

    assert_same_bits([first, second, third], [2 * ones, 4 * ones, 6 * ones])
    assert list(compiled.state_dict()) == ["total"]


def test_autograd_sees_a_write_to_an_input(cpu_target: Target) -> None:
    compiled = runnable(cpu_target, lambda x: x.mul_(2) + 1, torch.ones(3))
    x = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * x).sum()
    compiled(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(cpu_target: Target) -> None:
    with torch.inference_mode():
        x = torch.ones(3)
        result = castiron.compile(as_module(lambda x: x.mul_(2) + 1), (x,))(x)
    assert (x.tolist(), result.tolist()) == ([2, 2, 2], [3, 3, 3])


def test_report(target: Target) -> None:
    model = encoder()
    report = build(target, model, encoder_inputs(), dynamic_shapes=ENCODER_SHAPES).report()

    assert report.device == ("cuda" if target.is_gpu else "cpu")
    assert report.memory.weight_bytes >= sum(weight.nbytes for weight in model.parameters())
    for step in report.plans[-1].steps:
        assert step.kind == ("library_matmul" if step.kernel is None else report.kernels[step.kernel].kind)
    assert any("layer_norm" in step.label for step in report.plans[-1].steps)
    for word in (report.architecture, "ids", "extra", "256"):
        assert word in str(report)


def test_building_for_an_absent_gpu(tmp_path: Path) -> None:
    on_ampere = torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)
    absent = "sm_89" if on_ampere else "sm_80"
    inputs = encoder_inputs()
    compiled = castiron.compile(encoder(), inputs, target=absent)
    compiled.save(tmp_path / "model.iron")

    assert compiled.report().architecture == absent
    with pytest.raises(castiron.Error, match=f"compiled for {absent}"):
        compiled(*inputs)
    with pytest.raises(castiron.Error, match=absent):
        castiron.load(tmp_path / "model.iron")
