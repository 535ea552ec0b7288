"""castiron.nn.GroupedMLP, and the experts' operators among PyTorch's tools for training."""

from __future__ import annotations

import copy
import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import castiron
import expert_references as plain
from castiron import ops
from castiron.nn import GroupedMLP
from operator_support import on_target
from support import Target, assert_same_bits

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "python" / "train_moe.py"))


def layer_on(target: Target, **options: Any) -> GroupedMLP:
    """It has the example's sizes, so that they share their engines."""
    on_target(target, ())
    torch.manual_seed(1)
    return GroupedMLP(
        8, 64, 128, **{"bias": False, "dtype": torch.bfloat16, "device": target.device} | options
    )


def inputs_on(target: Target) -> tuple[Tensor, ...]:
    x, probs = torch.randn(90, 64).bfloat16().requires_grad_(), torch.rand(90).requires_grad_()
    return on_target(target, (x, torch.tensor([5, 0, 40, 1, 0, 14, 20, 10]), probs))


def gradients(model: nn.Module, inputs: tuple[Tensor, ...], run: Callable[..., Tensor] | None = None) -> Any:
    leaves = [each for each in (*inputs, *model.parameters()) if each.requires_grad]
    return torch.autograd.grad((run or model)(*inputs).float().square().sum(), leaves)


def test_the_example_learns_and_repeats(default_target: Target) -> None:
    on_target(default_target, ())
    (first, losses), (second, _) = (EXAMPLE["train"](40, None, default_target.device) for _ in range(2))
    assert losses[-1] < losses[0] / 2
    assert_same_bits(list(first.parameters()), list(second.parameters()))


@pytest.mark.parametrize("recipe", [None, "nvfp4"])
def test_torch_compile_does_not_depend_on_the_routing(default_target: Target, recipe: str | None) -> None:
    layer = layer_on(default_target, recipe=recipe)
    probs = on_target(default_target, torch.rand(50, 2).requires_grad_())

    def mixture(x: Tensor, expert_ids: Tensor, probs: Tensor) -> Tensor:
        copies, split_sizes, weights, rows = ops.permute(x, expert_ids, 8, probs)
        return ops.combine(layer(copies, split_sizes, weights), rows)

    # Inductor takes 20 seconds to find its C++ compiler's features.
    compiled = torch.compile(
        mixture, fullgraph=True, backend="inductor" if default_target.is_gpu else "aot_eager"
    )
    torch.compiler.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        for experts in (8, 1, 3):
            x, ids = torch.randn(50, 64).bfloat16().requires_grad_(), torch.randint(experts, (50, 2))
            inputs = (*on_target(default_target, (x, ids)), probs)
            assert_same_bits(gradients(layer, inputs, compiled), gradients(layer, inputs, mixture))


def test_autocast_and_checkpointing(default_target: Target) -> None:
    layer, inputs = layer_on(default_target), inputs_on(default_target)
    expected = gradients(layer, inputs)

    wide = copy.deepcopy(layer).float()
    actual = gradients(wide, inputs, torch.autocast(default_target.device, torch.bfloat16)(wide.forward))
    assert_same_bits([ours.to(theirs.dtype) for ours, theirs in zip(actual, expected, strict=True)], expected)

    for is_reentrant in (False, True):
        layer.zero_grad()
        checkpoint(layer, *inputs, use_reentrant=is_reentrant).float().square().sum().backward()
        assert_same_bits((layer.w1.grad, layer.w2.grad), expected[-2:])


def test_ddp_and_fsdp_on_two_ranks(cpu_target: Target) -> None:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("distributed_experts.py")
    result = subprocess.run(
        [*launcher, "--nproc-per-node=2", script], capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("the gradients match") == 2


def test_less_is_saved_than_by_the_unfused_layer(cpu_target: Target) -> None:
    layer, inputs = layer_on(cpu_target), inputs_on(cpu_target)

    def saved_bytes(function: Callable[..., Tensor]) -> int:
        storages = {}

        def note(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            function(*inputs, layer.w1, layer.w2)
        return sum(storage.nbytes() for storage in storages.values())

    given = sum(each.nbytes for each in (*inputs, layer.w1, layer.w2))
    assert saved_bytes(ops.grouped_mlp) == given + 90 * 256 * 2 < saved_bytes(plain.grouped_mlp)


@pytest.mark.parametrize("delays", [False, True])
def test_main_grad(default_target: Target, delays: bool) -> None:
    inputs = inputs_on(default_target)
    expected = gradients(layer_on(default_target), inputs)
    layer = layer_on(default_target, accumulate_into_main_grad=True, delay_wgrad_compute=delays)
    for weight in (layer.w1, layer.w2):
        weight.main_grad = torch.zeros_like(weight, dtype=torch.float32)
    for _ in range(2):
        layer(*inputs).float().square().sum().backward()
    if delays:
        assert not layer.w1.main_grad.any()
        layer.backward_dw()
        layer.backward_dw()
    assert layer.w1.grad is None
    assert_same_bits(inputs[0].grad, 2 * expected[0])
    assert_same_bits([(weight.main_grad / 2).bfloat16() for weight in (layer.w1, layer.w2)], expected[-2:])


def test_delayed_gradients_reach_grad(cpu_target: Target) -> None:
    layer, inputs = layer_on(cpu_target, delay_wgrad_compute=True), inputs_on(cpu_target)
    layer(*inputs).float().square().sum().backward()
    assert layer.w1.grad is None
    layer.backward_dw()
    assert_same_bits((layer.w1.grad, layer.w2.grad), gradients(layer_on(cpu_target), inputs)[-2:])
    with pytest.raises(castiron.Error, match="no backward pass has left"):
        layer.backward_dw()


def test_meta_initialisation() -> None:
    layer = GroupedMLP(3, 16, 8, device="meta")
    x = torch.empty(5, 16, device="meta")
    assert layer(x, torch.empty(3, dtype=torch.int64, device="meta")).shape == (5, 16)
    layer.to_empty(device="cpu").reset_parameters()
    assert 0.2 < layer.w1.abs().max() <= 0.25
    assert not layer.b2.any()


def test_loads_transformer_engines_names() -> None:
    source, model = GroupedMLP(11, 4, 2), nn.ModuleDict({"mlp": GroupedMLP(11, 4, 2)})
    nn.init.normal_(source.b1)
    state = {f"mlp.0.weight{expert}": weight for expert, weight in enumerate(source.w1)}
    state |= {f"mlp.0.bias{expert}": bias for expert, bias in enumerate(source.b1)}
    state |= {"mlp.2.weight": source.w2, "mlp.2.bias": source.b2, "mlp.1._extra_state": torch.empty(0)}
    model.load_state_dict(state)
    assert_same_bits(list(model.parameters()), list(source.parameters()))
    del state["mlp.0.weight4"]
    with pytest.raises(RuntimeError, match=r'Missing key.*"mlp.w1"'):
        model.load_state_dict(state)


class RecordFirstCalls(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[Any, tuple[Any, ...]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "castiron":
            self.calls.setdefault(op, args)
        return op(*args, **(kwargs or {}))


def test_opcheck(default_target: Target) -> None:
    layer, (x, split_sizes, probs) = layer_on(default_target, bias=True), inputs_on(default_target)
    with RecordFirstCalls() as recorder:
        ops.grouped_linear(x, split_sizes, layer.w1)
        layer(x, split_sizes, probs).sum().backward()
        copies, *_, rows = ops.permute(x, on_target(default_target, torch.randint(8, (90, 2))), 8)
        ops.combine(copies, rows)
        ops.quantize(x, "mxfp4").dequantize()
        ops.grouped_wgrad(x.T, x, split_sizes, out=x.new_empty(8, 64, 64))
    assert len(recorder.calls) == 11
    for op, arguments in recorder.calls.items():
        is_differentiable = op._opname in ("grouped_linear", "grouped_mlp", "permute_rows", "combine_rows")
        leaves = [
            each.detach().requires_grad_(is_differentiable and each.requires_grad)
            if isinstance(each, Tensor)
            else each
            for each in arguments
        ]
        torch.library.opcheck(op, tuple(leaves))
