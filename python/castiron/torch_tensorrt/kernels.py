"""Raw kernels. Each becomes a plugin that runs its `eager_fn`; the TensorRT half is not used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from castiron._native import Error
from castiron.torch_tensorrt.dynamo.conversion.plugins import custom_op

__all__ = ["cuda_kernel_op", "ptx_op"]

Function = Callable[..., Any]


def cuda_kernel_op(
    op_name: str,
    spec: Any,
    *,
    meta_fn: Function | None = None,
    eager_fn: Function | None = None,
    schema: str | None = None,
    **converter_options: Any,
) -> None:
    if meta_fn is None or eager_fn is None:
        raise Error(
            f"cuda_kernel_op needs meta_fn and eager_fn for '{op_name}': Castiron does not derive them."
        )
    schema = schema or torch.library.infer_schema(meta_fn, mutates_args=())
    torch.library.custom_op(op_name, eager_fn, mutates_args=(), schema=schema).register_fake(meta_fn)
    custom_op(op_name)


def ptx_op(
    op_name: str,
    ptx: Any,
    kernel_name: str,
    meta_fn: Function,
    eager_fn: Function,
    aot_fn: Any,
    **options: Any,
) -> None:
    cuda_kernel_op(op_name, ptx, meta_fn=meta_fn, eager_fn=eager_fn, **options)
