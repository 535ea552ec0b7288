"""torch.compile(backend="tensorrt"), whose options are the settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends import registry

import castiron
from castiron._backend import compile_graph
from castiron._native import Error
from castiron.torch_tensorrt._settings import Settings, read_settings
from castiron.torch_tensorrt.logging import log_report

NAMES = ("tensorrt", "torch_tensorrt", "aot_torch_tensorrt_aten")

# Under torch.compile, the model stays where it is, its graphs have inputs of Dynamo's choosing, and the
# script gets no engine to control.
_AHEAD_OF_TIME_ONLY = (
    "autocast_calibration_dataloader",
    "dryrun",
    "dynamically_allocate_resources",
    "enable_weight_streaming",
    "offload_module_to_cpu",
)


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    settings = read_backend_settings(options or {})
    keywords = settings.options()

    def build(module: fx.GraphModule, examples: tuple[Any, ...], **where: Any) -> castiron.Module:
        engine = castiron.compile(module, examples, **where, **keywords)
        log_report(engine.report(), always=settings.debug)
        return engine

    may_fall_back = not settings.pass_through_build_failures
    return compile_graph(graph, build, freeze=settings.immutable_weights, may_fall_back=may_fall_back)


def read_backend_settings(given: Mapping[str, Any]) -> Settings:
    for name in _AHEAD_OF_TIME_ONLY:
        if given.get(name) not in (None, False):
            raise Error(f"{name} is not supported under torch.compile. Use ir='dynamo'.")
    return read_settings(given)


def register() -> None:
    """Torch-TensorRT itself keeps the names, if it was imported first."""
    for name in NAMES:
        if name not in registry._COMPILER_FNS:
            registry.register_backend(backend, name=name)
