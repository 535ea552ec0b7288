"""Traces LSTM, GRU and RNN layers by their shapes alone.

Export keeps each as one op, but finds its shapes by running a Python loop over the sequence. That is slow, it
fixes the length, and in PyTorch 2.11 it gives an LSTM's final state an axis that the real op's does not have.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_OPS = [getattr(torch.ops.aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")]
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _shapes_only(x: Tensor, hx: Tensor | list[Tensor], *options: Any) -> tuple[Tensor, ...]:
    *_, bidirectional, batch_first = options
    states = [hx] if isinstance(hx, Tensor) else hx
    sequence = x.transpose(0, 1) if batch_first else x
    output = x.new_empty(*sequence.shape[:2], states[0].shape[2] * (2 if bidirectional else 1))
    return output.transpose(0, 1) if batch_first else output, *(x.new_empty(each.shape) for each in states)


@contextmanager
def traced_by_shape() -> Iterator[None]:
    """Only tracing reaches these Python kernels: eager calls, on other threads too, run the real ones."""
    originals = [op.py_kernels[_COMPOSITE] for op in _OPS]

    def install(kernels: list[Any]) -> None:
        for op, kernel in zip(_OPS, kernels, strict=True):
            op.py_kernels[_COMPOSITE] = kernel
            op._dispatch_cache.clear()

    install([_shapes_only] * len(_OPS))
    try:
        yield
    finally:
        install(originals)
