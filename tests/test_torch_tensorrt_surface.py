"""castiron.torch_tensorrt's names and settings: what its page says of each, and what is refused."""

from __future__ import annotations

import re
from collections import namedtuple
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
import torch
from torch import nn

import castiron
import castiron.torch_tensorrt as torch_tensorrt
from castiron.torch_tensorrt import Input, _settings
from support import GPU_PACK

PAGE = Path(__file__).parents[1] / "docs/torch-tensorrt.md"

# The 51 fields of CompilationSettings in 2.14, and three more of 2.11.
FIELDS = """
    workspace_size min_block_size torch_executed_ops pass_through_build_failures max_aux_streams
    version_compatible optimization_level truncate_double use_complex_decomposition use_fast_partitioner
    enable_experimental_decompositions device require_full_compilation disable_tf32
    assume_dynamic_shape_support sparse_weights engine_capability num_avg_timing_iters dla_sram_size
    dla_local_dram_size dla_global_dram_size dryrun hardware_compatible timing_cache_path lazy_engine_init
    cache_built_engines reuse_cached_engines use_fp32_acc refit_identical_engine_weights strip_engine_weights
    immutable_weights enable_weight_streaming enable_cross_compile_for_windows tiling_optimization_level
    l2_limit_for_tiling use_distributed_mode_trace offload_module_to_cpu enable_autocast
    autocast_low_precision_type autocast_excluded_nodes autocast_excluded_ops autocast_max_output_threshold
    autocast_max_depth_of_reduction autocast_calibration_dataloader enable_resource_partitioning
    cpu_memory_budget dynamically_allocate_resources decompose_attention disabled_constant_fold_exclusions
    attn_bias_is_causal fallback_data_dependent_ops enabled_precisions use_explicit_typing use_python_runtime
"""


def statuses_under(heading: str) -> dict[str, str]:
    if GPU_PACK:
        pytest.skip("a GPU pack has no docs")
    section = PAGE.read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?`) \| (\w+) \|", section, re.MULTILINE)
    return {name: status for names, status in rows for name in re.findall(r"`(.*?)`", names)}


def public_names(module: ModuleType, prefix: str = "") -> Iterator[str]:
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            yield from public_names(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_page_gives_every_setting_its_status() -> None:
    groups = {"honoured": _settings.HONOURED, "accepted": _settings.ACCEPTED, "refused": _settings.REFUSED}
    statuses = {name: status for status, names in groups.items() for name in names}
    assert len(statuses) == sum(map(len, groups.values()))
    assert statuses_under("Settings") == statuses
    assert len(set(FIELDS.split()) & statuses.keys()) == 54


def test_the_page_gives_every_name_its_status() -> None:
    statuses = statuses_under("Functions and classes")
    assert statuses.keys() == set(public_names(torch_tensorrt))
    for name in (name for name, status in statuses.items() if status == "refused"):
        with pytest.raises(castiron.Error, match=r"not supported|TensorRT's network API"):
            reduce(getattr, name.split("."), torch_tensorrt)("anything")


def test_refused_settings_pass_at_their_defaults() -> None:
    defaults = {
        "engine_capability": torch_tensorrt.EngineCapability.STANDARD,
        "enable_cross_compile_for_windows": False,
        "torch_executed_modules": [],
        "use_distributed_mode_trace": False,
    }
    assert defaults.keys() == _settings.REFUSED.keys()
    assert _settings.read_settings(defaults) == _settings.Settings()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"engine_capability": torch_tensorrt.EngineCapability.SAFETY}, "engine_capability=.*not supported"),
        ({"enable_cross_compile_for_windows": True}, "enable_cross_compile_for_windows=True"),
        ({"torch_executed_modules": ["torch.nn.ReLU"]}, "torch_executed_modules="),
        ({"use_distributed_mode_trace": True}, "use_distributed_mode_trace=True"),
        ({"min_blok_size": 1}, "Did you mean 'min_block_size'"),
        ({"arg_inputs": [torch.ones(2)]}, "only one of them"),
        ({"inputs": None}, "needs example inputs"),
        ({"ir": "onnx"}, "ir='onnx'"),
        ({"ir": "torch_compile", "dryrun": True}, "dryrun is not supported under torch.compile"),
        ({"enable_autocast": True}, "needs an autocast_low_precision_type"),
        ({"enabled_precisions": {"fp16"}}, "must hold dtypes"),
    ],
)
def test_refusals(keywords: dict[str, Any], message: str) -> None:
    with pytest.raises(castiron.Error, match=message):
        torch_tensorrt.compile(nn.ReLU(), **{"inputs": [torch.ones(2)], **keywords})


def test_input() -> None:
    image = Input(
        (2, 3, 4, 4), dtype=torch.half, format=torch.channels_last, tensor_domain=(5, 6)
    ).example_tensor()
    assert (image.dtype, image.stride(1), 5 <= image.min() <= image.max() <= 6) == (torch.half, 1, True)
    assert Input.from_tensors([image])[0].format == torch.channels_last

    prefill = {"min_shape": (2, 8), "opt_shape": (64, 8), "max_shape": (128, 8)}
    both = Input(profiles=[prefill, dict.fromkeys(prefill, (1, 8))])
    assert both.shape == {**prefill, "min_shape": (1, 8)}
    assert both.example_tensor("max_shape").shape == (128, 8)
    assert Input((64, 8), shape_ranges=[tuple(prefill.values())]).shape == prefill
    assert Input(**prefill, is_shape_tensor=True).example_tensor("opt_shape").tolist() == [64, 8]
    with pytest.warns(UserWarning, match="clamped to 1"):
        assert Input(min_shape=(0,), opt_shape=(2,), max_shape=(3,)).shape["min_shape"] == (1,)


def test_trace_ties_named_axes() -> None:
    class Pair(nn.Module):
        def forward(self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> Any:
            return a + 1, b + 1, c + 1

    Rows = namedtuple("Rows", "rows")
    tied = Input(min_shape=Rows(1), opt_shape=Rows(4), max_shape=Rows(8))
    free = Input(min_shape=(3,), opt_shape=(4,), max_shape=(6,))
    program = torch_tensorrt.dynamo.trace(Pair(), [tied, tied], kwarg_inputs={"c": free})
    assert sorted(each.upper for each in program.range_constraints.values()) == [6, 8]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Input, "either one shape"),
        (lambda: Input((1,), min_shape=(1,), opt_shape=(1,), max_shape=(1,)), "either one shape"),
        (lambda: Input(min_shape=(1,), max_shape=(2,)), "needs all of"),
        (lambda: Input(min_shape=(3,), opt_shape=(2,), max_shape=(4,)), "in order"),
        (lambda: Input((1,), tensor_domain=(2, 1)), "low < high"),
        (lambda: Input((1,)).example_tensor("opt_shape"), "must be None"),
        (lambda: Input.from_tensor(torch.ones(2, 3).T), "neither contiguous"),
        (lambda: torch_tensorrt.Device("dla:0"), "DLA"),
        (lambda: torch_tensorrt.Device("cuda:x"), "not the name of a GPU"),
        (lambda: torch_tensorrt.save(nn.ReLU(), "model.ep"), "has been compiled"),
        (lambda: torch_tensorrt.save(nn.ReLU(), "model.pte", output_format="executorch"), "executorch"),
        (lambda: torch_tensorrt.load(__file__), "cannot load"),
        (lambda: torch_tensorrt.dynamo.Debugger(save_engine_profile=True), "castiron bench --trace"),
        (lambda: torch_tensorrt.distributed.distributed_context(object()), "cannot be changed"),
    ],
)
def test_misuse(make: Any, message: str) -> None:
    with pytest.raises(castiron.Error, match=message):
        make()
