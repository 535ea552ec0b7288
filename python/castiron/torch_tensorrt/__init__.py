"""Torch-TensorRT's interface on Castiron: `import castiron.torch_tensorrt as torch_tensorrt`.

docs/torch-tensorrt.md gives the status of every name.
"""

from typing import NamedTuple

from castiron.torch_tensorrt import _backend, distributed, dynamo, kernels, logging, runtime
from castiron.torch_tensorrt._enums import Device, DeviceType, EngineCapability, dtype, memory_format
from castiron.torch_tensorrt._front import (
    compile,
    convert_method_to_trt_engine,
    cross_compile_for_windows,
    load_cross_compiled_exported_program,
)
from castiron.torch_tensorrt._input import Input
from castiron.torch_tensorrt._mutable import MutableTorchTensorRTModule
from castiron.torch_tensorrt._saving import load, save

__all__ = [
    "ENABLED_FEATURES",
    "Device",
    "DeviceType",
    "EngineCapability",
    "Input",
    "MutableTorchTensorRTModule",
    "compile",
    "convert_method_to_trt_engine",
    "cross_compile_for_windows",
    "distributed",
    "dtype",
    "dynamo",
    "kernels",
    "load",
    "load_cross_compiled_exported_program",
    "logging",
    "memory_format",
    "runtime",
    "save",
]

# The release whose interface this is.
__version__ = "2.14.0"


class _Features(NamedTuple):
    torchscript_frontend: bool = False
    torch_tensorrt_runtime: bool = True
    dynamo_frontend: bool = True
    fx_frontend: bool = False
    refit: bool = True
    qdp_plugin: bool = True
    windows_cross_compile: bool = False
    tensorrt_rtx: bool = False
    trtllm_for_nccl: bool = False
    native_trt_collectives: bool = False
    complex_decomposition: bool = False


ENABLED_FEATURES = _Features()

_backend.register()
