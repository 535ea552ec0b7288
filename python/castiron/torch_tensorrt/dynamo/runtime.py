"""When an engine holds its scratch memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from castiron.torch_tensorrt._graph_module import engine_of, release_scratch_after_calls

__all__ = ["ResourceAllocationStrategy"]


@contextmanager
def ResourceAllocationStrategy(
    compiled_module: nn.Module, dynamically_allocate_resources: bool = True
) -> Iterator[None]:
    engine = engine_of(compiled_module)
    before = release_scratch_after_calls(engine, dynamically_allocate_resources)
    try:
        yield
    finally:
        release_scratch_after_calls(engine, before)
