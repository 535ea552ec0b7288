"""Scripts as Torch-TensorRT's users write them. Where theirs say `.cuda()`, these say `.to(device)`."""

from __future__ import annotations

import copy
import resource
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torch.testing import assert_close

import castiron
import castiron.torch_tensorrt as torch_tensorrt
from benchmarks.accuracy import Referee
from benchmarks.workloads import GatedBlock, InvertPose
from castiron.torch_tensorrt.dynamo import refit_module_weights
from castiron.torch_tensorrt.dynamo._engine_cache import BaseEngineCache
from support import assert_same_bits


@pytest.fixture(autouse=True)
def _inference_without_fallbacks() -> Iterator[None]:
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("error", castiron.FallbackWarning)
        yield


def mlp(device: str) -> nn.Module:
    return nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 16)).eval().to(device)


def children(module: nn.Module) -> list[str]:
    return [name for name, _ in module.named_children()]


@pytest.mark.parametrize(
    ("model", "shape"), [(GatedBlock(64, 128), (2, 24, 64)), (InvertPose(), (1, 5, 4, 4))]
)
def test_mixed_precision(device: str, model: nn.Module, shape: tuple[int, ...], capsys: Any) -> None:
    model, inputs = copy.deepcopy(model).eval().to(device), [torch.randn(shape).to(device)]
    exported = torch.export.export(model, tuple(inputs))
    trt_model = torch_tensorrt.dynamo.compile(
        exported, inputs=inputs, use_explicit_typing=True, min_block_size=1, debug=True
    )
    assert isinstance(trt_model, torch.fx.GraphModule)
    assert children(trt_model) == ["_run_on_acc_0"]
    assert str(trt_model._run_on_acc_0.report()) in capsys.readouterr().err
    Referee(model).judge(trt_model, tuple(inputs))


def test_bert_with_offloading(device: str) -> None:
    config = transformers.BertConfig(
        vocab_size=100, hidden_size=64, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    )
    model = transformers.BertModel(config).eval().to(device)
    referee = Referee(copy.deepcopy(model))
    ids, mask = (
        torch.randint(0, 100, (2, 14), device=device),
        torch.ones(2, 14, dtype=torch.int32, device=device),
    )
    mask[1, 9:] = 0
    trt_model = torch_tensorrt.compile(
        model,
        ir="dynamo",
        arg_inputs=[torch_tensorrt.Input(ids.shape, dtype=torch.int64, tensor_domain=(0, 100))],
        kwarg_inputs={"attention_mask": torch_tensorrt.Input(mask.shape, dtype=torch_tensorrt.dtype.int32)},
        enabled_precisions={torch.float},
        truncate_double=True,
        require_full_compilation=True,
        offload_module_to_cpu=True,
    )
    assert {each.device.type for each in (*model.parameters(), *model.buffers())} == {"cpu"}
    referee.judge(trt_model, (ids,), {"attention_mask": mask})


def test_attention_keeps_its_bias(device: str) -> None:
    class Attention(nn.Module):
        def forward(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
            return F.scaled_dot_product_attention(q, k, v, bias)

    inputs = tuple(torch.randn(2, 4, 32, 32, dtype=torch.half).to(device) for _ in range(4))
    trt_model = torch_tensorrt.compile(
        Attention(), inputs=inputs, use_fp32_acc=True, use_explicit_typing=True, attn_bias_is_causal=True
    )
    Referee(Attention()).judge(trt_model, inputs)


@torch.library.custom_op("trt_test::scale_mul", mutates_args=())
def scale_mul(x: Tensor, y: Tensor, b: float = 0.2, a: int = 2) -> Tensor:
    return x * y * a + b


scale_mul.register_fake(lambda x, y, b=0.2, a=2: torch.empty_like(x))


def test_plugin_with_scalar_attributes(device: str) -> None:
    class Model(nn.Module):
        def forward(self, x: Tensor, y: Tensor) -> Tensor:
            return torch.ops.trt_test.scale_mul.default(x + y, x, b=0.5, a=3).cumsum(0)

    torch_tensorrt.dynamo.conversion.plugins.custom_op("trt_test::scale_mul", supports_dynamic_shapes=True)
    inputs = [torch.randn(8, 8).to(device), torch.randn(8, 8).to(device)]
    trt_model = torch_tensorrt.compile(
        Model(), inputs=inputs, min_block_size=1, require_full_compilation=True
    )
    assert children(trt_model) == ["_run_on_acc_0"]
    assert_close(trt_model(*inputs), Model()(*inputs))

    settings: dict[str, Any] = {"torch_executed_ops": {"torch.ops.aten.cumsum.default"}}
    trt_model = torch_tensorrt.compile(Model(), inputs=inputs, **settings)
    assert children(trt_model) == ["_run_on_acc_0", "_run_on_gpu_1"]
    assert_close(trt_model(*inputs), Model()(*inputs))
    with pytest.raises(castiron.Error, match=r"require_full_compilation.*\n.*aten\.cumsum"):
        torch_tensorrt.compile(Model(), inputs=inputs, require_full_compilation=True, **settings)


def test_raw_kernel_and_decomposition(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    def meta(x: Tensor) -> Tensor:
        return torch.empty_like(x)

    name = f"double_on_{device}"
    torch_tensorrt.kernels.ptx_op(f"trt_test::{name}", b"", "double", meta, lambda x: x * 2, None)
    monkeypatch.setitem(torch_tensorrt._extensions.decompositions, torch.ops.aten.tanh.default, None)
    torch_tensorrt.dynamo.lowering.register_torch_trt_decomposition(torch.ops.aten.tanh.default)(torch.sin)

    class Model(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            return getattr(torch.ops.trt_test, name)(x).tanh()

    x = torch.randn(8).to(device)
    assert_close(torch_tensorrt.compile(Model(), inputs=x, require_full_compilation=True)(x), (2 * x).sin())


def test_dynamic_shapes_save_and_load(device: str, tmp_path: Path) -> None:
    class Model(nn.Linear):
        def forward(self, input: Tensor, shift: Tensor) -> dict[str, Any]:
            return {"y": super().forward(input) + shift, "nothing": None}

    def batched(width: int) -> torch_tensorrt.Input:
        shapes = {"min_shape": (1, width), "opt_shape": (1, width), "max_shape": (9, width)}
        return torch_tensorrt.Input(**shapes, shared_dims={0: "batch"})

    model = Model(16, 4).to(device)
    trt_model = torch_tensorrt.compile(model, ir="dynamo", inputs=[batched(16), batched(4)], device=device)
    torch_tensorrt.save(trt_model, tmp_path / "trt.ep", retrace=False, extra_files={"note": "hello"})
    notes = {"note": ""}
    loaded = [
        torch_tensorrt.load(tmp_path / "trt.ep", notes).module(),
        torch.export.load(tmp_path / "trt.ep").module(),
    ]
    assert notes == {"note": "hello"}
    for batch in (1, 9):
        inputs = torch.randn(batch, 16).to(device), torch.randn(batch, 4).to(device)
        assert_close(trt_model(*inputs), model(*inputs))
        assert_close([each(*inputs) for each in loaded], [trt_model(*inputs)] * 2, rtol=0, atol=0)
    with pytest.raises(castiron.Error, match="compiled for 1 to 9"):
        trt_model(torch.randn(10, 16).to(device), torch.randn(10, 4).to(device))


def test_a_bare_engine(device: str, tmp_path: Path) -> None:
    model, x = mlp(device), torch.randn(4, 16).to(device)
    (tmp_path / "model.engine").write_bytes(torch_tensorrt.convert_method_to_trt_engine(model, inputs=[x]))
    assert_close(castiron.load(tmp_path / "model.engine")(x), model(x))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_in_and_out(device: str, tmp_path: Path) -> None:
    model, x = mlp(device), torch.randn(4, 16).to(device)
    trt_model = torch_tensorrt.compile(torch.jit.trace(model, x), ir="ts", inputs=[x])
    torch_tensorrt.save(trt_model, tmp_path / "trt.ts", output_format="torchscript", inputs=[x])
    loaded = [torch.jit.load(tmp_path / "trt.ts"), torch_tensorrt.load(tmp_path / "trt.ts")]
    torch.jit.save(torch.jit.trace(trt_model, x), tmp_path / "traced.ts")
    loaded.append(torch.jit.load(tmp_path / "traced.ts"))
    for module in (trt_model, *loaded):
        for scale in (1, 2, 3):  # TorchScript optimises after its first calls
            assert_close(module(x * scale), model(x * scale))


def test_refit(device: str, tmp_path: Path) -> None:
    old, new, inputs = mlp(device), mlp(device), (torch.randn(4, 16).to(device),)
    new_program = torch.export.export(new, inputs)
    trt_model = torch_tensorrt.dynamo.compile(
        torch.export.export(old, inputs), inputs, immutable_weights=False, strip_engine_weights=True
    )
    refitted = refit_module_weights(trt_model, new_program, arg_inputs=inputs, verify_output=True)
    assert_close([trt_model(*inputs), refitted(*inputs)], [old(*inputs), new(*inputs)])

    torch_tensorrt.save(trt_model, tmp_path / "stripped.ep")
    stripped = torch_tensorrt.load(tmp_path / "stripped.ep")
    with pytest.raises(castiron.Error, match="weight"):
        stripped.module()(*inputs)
    assert_same_bits(refit_module_weights(stripped, new_program)(*inputs), refitted(*inputs))

    assert refit_module_weights(trt_model, new_program, None, None, False, True) is trt_model
    assert_same_bits(trt_model(*inputs), refitted(*inputs))
    with pytest.raises(castiron.Error, match=r"has no '0\.weight'"):
        refit_module_weights(trt_model, torch.export.export(nn.ReLU(), inputs))


def test_mutable_module(device: str, tmp_path: Path) -> None:
    model, x = mlp(device), torch.randn(4, 16).to(device)
    mutable = torch_tensorrt.MutableTorchTensorRTModule(
        model, immutable_weights=False, use_python_runtime=True
    )
    mutable.set_expected_dynamic_shape_range(({0: torch.export.Dim("batch", max=8)},), {})
    assert isinstance(mutable, nn.Sequential)
    assert mutable.eval() is mutable
    assert_close(mutable(x), model(x))
    engine = mutable._run_on_acc_0

    for change in (
        lambda: mutable.load_state_dict(mlp(device).state_dict()),
        lambda: mutable[0].weight.data.mul_(2),
        lambda: model[2].bias.add_(1),
    ):
        change()
        assert_close(mutable(x[:3]), model(x[:3]))
    assert mutable._run_on_acc_0 is engine

    for change in (
        lambda: setattr(mutable, "1", nn.LeakyReLU()),
        lambda: setattr(mutable[1], "negative_slope", 0.5),
    ):
        change()
        assert_close(mutable(x), model(x))

    torch_tensorrt.MutableTorchTensorRTModule.save(mutable, tmp_path / "mutable.pkl")
    loaded = torch_tensorrt.MutableTorchTensorRTModule.load(tmp_path / "mutable.pkl")
    engine = loaded._run_on_acc_0
    assert_same_bits(loaded(x), mutable(x))
    assert loaded._run_on_acc_0 is engine


def test_a_full_disk_leaves_the_old_file(device: str, tmp_path: Path) -> None:
    x, path = torch.randn(4, 16).to(device), tmp_path / "saved"
    mutable = torch_tensorrt.MutableTorchTensorRTModule(mlp(device))
    mutable(x)
    for save, module in [
        (torch_tensorrt.save, torch_tensorrt.compile(mlp(device), inputs=[x])),
        (torch_tensorrt.MutableTorchTensorRTModule.save, mutable),
    ]:
        save(module, path)
        before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - 1000, limits[1]))
        try:
            with pytest.raises(castiron.Error, match="cannot write"):
                save(module, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert path.read_bytes() == before
        assert list(tmp_path.iterdir()) == [path]


def test_mutable_module_with_state_and_other_inputs(device: str) -> None:
    class Total(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("total", torch.zeros((), device=device))
            self.scale = torch.ones((), device=device)

        def forward(self, x: Tensor) -> Tensor:
            return self.total.add_(x.sum()) * self.scale

    mutable = torch_tensorrt.MutableTorchTensorRTModule(Total(), offload_module_to_cpu=True)
    assert mutable(torch.ones(2, device=device)) == 2
    mutable.scale = torch.full((), 10.0, device=device)
    assert mutable(torch.ones(2, device=device)) == 40
    assert mutable(torch.ones(3, device=device)) == 70
    assert mutable(torch.ones(3, device=device, dtype=torch.int32)) == 100


def test_engine_cache(device: str, tmp_path: Path) -> None:
    class InMemory(BaseEngineCache):
        def __init__(self) -> None:
            self.blobs: dict[str, bytes] = {}
            self.saves = 0

        def save(self, hash: str, blob: bytes) -> None:
            self.blobs[hash] = blob
            self.saves += 1

        def load(self, hash: str) -> bytes | None:
            return self.blobs.get(hash)

    x, store = torch.randn(4, 16).to(device), InMemory()
    for slope, is_new in [(0.1, True), (0.1, False), (0.7, True)]:  # An argument is part of the key.
        saves = store.saves
        trt_model = torch_tensorrt.compile(
            nn.LeakyReLU(slope),
            inputs=[x],
            cache_built_engines=True,
            reuse_cached_engines=True,
            custom_engine_cache=store,
        )
        assert_close(trt_model(x), F.leaky_relu(x, slope))
        assert (store.saves > saves) == is_new

    for write in (False, True):
        torch_tensorrt.compile(
            nn.ReLU(), inputs=[x], cache_built_engines=write, engine_cache_dir=tmp_path / "cache"
        )
        assert any(each.is_file() for each in tmp_path.rglob("*")) == write


def test_run_time_controls(device: str) -> None:
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8))).to(device)
    x = torch.randn(4, 256).to(device)
    trt_model = torch_tensorrt.compile(
        model, inputs=[x], enable_weight_streaming=True, hardware_compatible=True
    )
    engine, expected = trt_model._run_on_acc_0, trt_model(x)
    assert_close(expected, model(x))
    assert ("compute_80" in engine.report().targets) == (device == "cuda")

    with torch_tensorrt.runtime.weight_streaming(trt_model) as context:
        assert context.get_automatic_weight_streaming_budget() == context.total_device_budget
        context.device_budget = context.total_device_budget // 2
        assert engine.weight_budget == context.device_budget == context.total_device_budget // 2
        assert_same_bits(trt_model(x), expected)
    with (
        torch_tensorrt.runtime.enable_cudagraphs(trt_model) as replayed,
        torch_tensorrt.runtime.enable_pre_allocated_outputs(trt_model),
        torch_tensorrt.dynamo.runtime.ResourceAllocationStrategy(trt_model),
    ):
        assert torch_tensorrt.runtime.get_cudagraphs_mode()
        assert_same_bits([replayed(x), replayed(x)], [expected, expected])
    assert not torch_tensorrt.runtime.get_cudagraphs_mode()


@pytest.mark.parametrize(
    ("settings", "is_half"),
    [
        ({"enabled_precisions": {torch.float, torch.half}}, True),
        ({"enabled_precisions": {torch.half}, "use_explicit_typing": True}, False),
        ({"enable_autocast": True, "autocast_low_precision_type": torch.half}, True),
        (
            {"enabled_precisions": {torch.half}, "autocast_excluded_ops": {"torch.ops.aten.linear.default"}},
            False,
        ),
    ],
)
def test_precisions(device: str, settings: dict[str, Any], is_half: bool) -> None:
    model, x = mlp(device), torch.randn(4, 16).to(device)
    error = (torch_tensorrt.compile(model, inputs=[x], **settings)(x) - model(x)).abs().max()
    assert 1e-5 < error < 1e-2 if is_half else error < 1e-5


def test_disable_tf32(device: str) -> None:
    model, x = mlp(device), torch.randn(256, 16).to(device)
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        trt_model = torch_tensorrt.compile(model, inputs=[x], disable_tf32=True)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
    assert_close(trt_model(x), model(x))


def test_data_dependent_ops_fall_back_if_asked(device: str) -> None:
    class Positives(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            return (x > 0).nonzero()

    x = torch.randn(16).to(device)
    trt_model = torch_tensorrt.compile(Positives(), inputs=[x], fallback_data_dependent_ops=True)
    assert "aten.nonzero" in repr(trt_model._run_on_gpu_1)
    with torch_tensorrt.runtime.enable_output_allocator(trt_model):
        assert_close(trt_model(-x), Positives()(-x))


def test_torch_compile(device: str) -> None:
    torch._dynamo.reset()
    model, x = mlp(device), torch.randn(4, 16).to(device)
    settings = {"min_block_size": 1, "pass_through_build_failures": True}
    for optimized in (
        torch.compile(model, backend="tensorrt", options=settings),
        torch_tensorrt.compile(model, ir="torch_compile", inputs=[x], **settings),
    ):
        assert_close(optimized(x), model(x))
        model[0].weight.mul_(2)
        assert_close(optimized(x), model(x))


def test_dryrun_and_debugger(device: str, tmp_path: Path, capsys: Any) -> None:
    model, x = mlp(device), torch.randn(4, 16).to(device)
    with torch_tensorrt.dynamo.Debugger("error", logging_dir=tmp_path, save_layer_info=True):
        result = torch_tensorrt.compile(
            model,
            inputs=[x],
            dryrun=str(tmp_path / "report.txt"),
            torch_executed_ops={torch.ops.aten.relu.default},
        )
    assert capsys.readouterr().out == (tmp_path / "report.txt").read_text()
    assert (tmp_path / "report.txt").read_text().startswith("The graph has 3 operators, of which 1 would run")
    assert "aten.relu" in (tmp_path / "engine_0_layer_info.json").read_text()
    assert "_run_on_acc_0" not in children(result)
    assert_same_bits(result(x), model(x))
