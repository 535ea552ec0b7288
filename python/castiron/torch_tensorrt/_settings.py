"""Torch-TensorRT's compilation settings, as options of `castiron.compile`."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from os import PathLike, fspath
from typing import Any

import torch

from castiron import _native
from castiron._autocast import Autocast
from castiron._host import Operator
from castiron._native import Error
from castiron.torch_tensorrt._enums import Device, EngineCapability
from castiron.torch_tensorrt._extensions import plugins
from castiron.torch_tensorrt._stores import BaseEngineCache, DiskEngineCache

aten = torch.ops.aten

# Settings that cannot change what the user gets. docs/torch-tensorrt.md says why for each.
ACCEPTED = frozenset(
    {
        "assume_dynamic_shape_support",
        "attn_bias_is_causal",
        "cpu_memory_budget",
        "decompose_attention",
        "disabled_constant_fold_exclusions",
        "dla_global_dram_size",
        "dla_local_dram_size",
        "dla_sram_size",
        "dynamic",
        "enable_experimental_decompositions",
        "enable_resource_partitioning",
        "ir",
        "l2_limit_for_tiling",
        "lazy_engine_init",
        "make_refittable",
        "max_aux_streams",
        "min_block_size",
        "num_avg_timing_iters",
        "optimization_level",
        "prefer_deferred_runtime_asserts_over_guards",
        "refit",
        "refit_identical_engine_weights",
        "sparse_weights",
        "strict",
        "tiling_optimization_level",
        "timing_cache_path",
        "truncate_double",
        "truncate_long_and_double",
        "use_complex_decomposition",
        "use_fast_partitioner",
        "use_fp32_acc",
        "use_python_runtime",
        "version_compatible",
        "workspace_size",
    }
)

# Settings that are refused unless they are off, each with what to do instead.
REFUSED = {
    "enable_cross_compile_for_windows": "Castiron runs on Linux only",
    "engine_capability": "Castiron has no safety-certified or DLA kernels",
    "torch_executed_modules": "name the modules' operators in torch_executed_ops",
    "use_distributed_mode_trace": "shard the model with functional collectives, not DTensor",
}

_DATA_DEPENDENT_OPS = (
    aten.nonzero,
    aten.masked_select,
    aten._unique2,
    aten.unique_dim,
    aten.unique_consecutive,
)


@dataclass(frozen=True)
class Settings:
    """The settings that are honoured."""

    device: Device | torch.device | str | None = None
    hardware_compatible: bool = False
    disable_tf32: bool = False

    torch_executed_ops: Collection[Operator] | None = None
    fallback_data_dependent_ops: bool = False
    require_full_compilation: bool = False
    pass_through_build_failures: bool = False
    dryrun: bool | str = False
    debug: bool = False

    # Castiron's cache is on unless these turn it off.
    cache_built_engines: bool = True
    reuse_cached_engines: bool = True
    engine_cache_dir: str | PathLike[str] | None = None
    engine_cache_size: int | None = None
    custom_engine_cache: BaseEngineCache | DiskEngineCache | None = None

    immutable_weights: bool = True
    strip_engine_weights: bool = False
    enable_weight_streaming: bool = False
    offload_module_to_cpu: bool = False
    dynamically_allocate_resources: bool = False

    enabled_precisions: Collection[torch.dtype] | torch.dtype | None = None
    use_explicit_typing: bool = False  # Only a script that passes True means to overrule the above.
    enable_autocast: bool = False
    autocast_low_precision_type: torch.dtype | None = None
    autocast_excluded_nodes: Collection[str] = ()
    autocast_excluded_ops: Collection[Operator] = ()
    autocast_max_output_threshold: float = 512
    autocast_max_depth_of_reduction: int | None = None
    autocast_calibration_dataloader: Iterable[Any] | None = None

    def options(self) -> dict[str, Any]:
        """The keywords of `castiron.compile` that do not depend on the device."""
        data_dependent = _DATA_DEPENDENT_OPS if self.fallback_data_dependent_ops else ()
        return {
            "torch_executed_ops": [*(self.torch_executed_ops or ()), *data_dependent, *plugins],
            "allow_tf32": not self.disable_tf32,
            "autocast": self._autocast(),
            "cache": self._cache(),
        }

    def _autocast(self) -> Autocast | None:
        if self.enable_autocast and self.autocast_low_precision_type is None:
            raise Error(
                "enable_autocast needs an autocast_low_precision_type: torch.float16 or torch.bfloat16."
            )
        dtype = self.autocast_low_precision_type if self.enable_autocast else self._wished_half_type()
        if dtype is None:
            return None
        return Autocast(
            dtype,
            excluded_nodes=self.autocast_excluded_nodes,
            excluded_ops=self.autocast_excluded_ops,
            calibration=self.autocast_calibration_dataloader,
            max_output=self.autocast_max_output_threshold,
            max_depth=self.autocast_max_depth_of_reduction,
        )

    def _wished_half_type(self) -> torch.dtype | None:
        given = self.enabled_precisions or ()
        precisions = {given} if isinstance(given, torch.dtype) else set(given)
        if others := [each for each in precisions if not isinstance(each, torch.dtype)]:
            raise Error(f"enabled_precisions must hold dtypes, but has {others[0]!r}.")
        halves = [each for each in (torch.float16, torch.bfloat16) if each in precisions]
        return halves[0] if halves and not self.use_explicit_typing else None

    def _cache(self) -> _native.CacheOptions:
        cache = _native.CacheOptions()
        cache.read, cache.write = bool(self.reuse_cached_engines), bool(self.cache_built_engines)
        store = self.custom_engine_cache
        if store is None:
            store = DiskEngineCache(self.engine_cache_dir or "", self.engine_cache_size)
        if isinstance(store, DiskEngineCache):
            cache.folder, cache.max_bytes = fspath(store.engine_cache_dir), store.engine_cache_size
        else:
            cache.load, cache.save = store.load, store.save
        return cache


HONOURED = frozenset(field.name for field in fields(Settings))


def read_settings(given: Mapping[str, Any]) -> Settings:
    for name, value in given.items():
        if name in REFUSED and value and value is not EngineCapability.STANDARD:
            raise Error(f"{name}={value!r} is not supported: {REFUSED[name]}.")
        if name not in (known := {*HONOURED, *ACCEPTED, *REFUSED}):
            guesses = "".join(
                f" Did you mean '{each}'?" for each in difflib.get_close_matches(name, known, 1)
            )
            raise Error(f"'{name}' is not one of Torch-TensorRT's settings.{guesses}")
    return Settings(**{name: value for name, value in given.items() if name in HONOURED})
