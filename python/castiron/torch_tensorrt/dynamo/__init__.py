"""The ahead-of-time path: trace, compile and refit."""

from castiron.torch_tensorrt._programs import (
    compile,
    convert_exported_program_to_serialized_trt_engine,
    trace,
)
from castiron.torch_tensorrt._refit import refit_module_weights
from castiron.torch_tensorrt.dynamo import _engine_cache as _engine_cache
from castiron.torch_tensorrt.dynamo import conversion, lowering, runtime
from castiron.torch_tensorrt.logging import Debugger

__all__ = [
    "Debugger",
    "compile",
    "conversion",
    "convert_exported_program_to_serialized_trt_engine",
    "lowering",
    "refit_module_weights",
    "runtime",
    "trace",
]
