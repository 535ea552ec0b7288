"""One op of each family of primitives, at tiny, odd and large sizes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.cases import Calling, Case, MakeCase

MATRICES = {
    "tiny": (8, 32),
    "odd": (1531, 1999),
    "large": (8192, 8192),
    "wide": (4, 1 << 20),
    "tall": (1 << 20, 12),
}
IMAGES = {"tiny": (1, 8, 8, 8), "odd": (3, 51, 117, 93), "large": (32, 128, 112, 112)}

OF_A_MATRIX: dict[str, Callable[[Tensor], object]] = {
    "sigmoid": torch.sigmoid,
    "sum-rows": lambda x: x.sum(1),
    "sum-columns": lambda x: x.sum(0),
    "norm-of-all": lambda x: x.norm(),
    "argmax": lambda x: x.argmax(1),
    "softmax-rows": lambda x: x.softmax(1),
    "softmax-columns": lambda x: x.softmax(0),
    "layer-norm": lambda x: F.layer_norm(x, x.shape[1:]),
    "cumsum-rows": lambda x: x.cumsum(1),
    "cumsum-columns": lambda x: x.cumsum(0),
    "sort": lambda x: x.sort(dim=1, stable=True),
    "top-k": lambda x: x.topk(min(50, x.shape[1] // 3)).values,
    "transpose": lambda x: x.T.contiguous(),
    "concatenate": lambda x: torch.cat([x, x], 1),
}


def repeatable_index_add(x: Tensor, rows: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        return x.index_add(0, rows, x)
    torch.use_deterministic_algorithms(True)
    try:
        return x.index_add(0, rows, x)
    finally:
        torch.use_deterministic_algorithms(False)


WITH_POSITIONS: dict[str, tuple[int, Callable[[Tensor, Tensor], Tensor]]] = {
    "gather-rows": (0, lambda x, rows: x[rows]),
    "gather-columns": (1, lambda x, columns: x.index_select(1, columns)),
    "scatter-add-rows": (0, repeatable_index_add),
}

# Each takes the number of channels.
OF_IMAGES: dict[str, Callable[[int], nn.Module]] = {
    "max-pool": lambda channels: nn.MaxPool2d(3, stride=2, padding=1),
    "adaptive-pool": lambda channels: nn.AdaptiveAvgPool2d(7),
    "resize-nearest": lambda channels: nn.Upsample(scale_factor=2),
    "resize-bilinear": lambda channels: nn.Upsample(scale_factor=1.5, mode="bilinear"),
    "group-norm": lambda channels: nn.GroupNorm(3 if channels % 4 else 4, channels),
    "convolution": lambda channels: nn.Conv2d(channels, channels, 3, padding=1),
    "depthwise-3": lambda channels: nn.Conv2d(channels, channels, 3, padding=1, groups=channels),
    "depthwise-7": lambda channels: nn.Conv2d(channels, channels, 7, padding=3, groups=channels),
    "transposed-convolution": lambda channels: nn.ConvTranspose2d(channels, channels, 4, stride=2, padding=1),
}


def as_module(function: Callable[..., object]) -> nn.Module:
    return Calling(nn.Identity(), lambda _, *inputs: function(*inputs))


def on_matrix(function: Callable[[Tensor], object], shape: tuple[int, int], dtype: torch.dtype) -> Case:
    return as_module(function), (torch.randn(shape, dtype=dtype),)


def with_positions(
    axis: int, function: Callable[[Tensor, Tensor], Tensor], shape: tuple[int, int], dtype: torch.dtype
) -> Case:
    return as_module(function), (torch.randn(shape, dtype=dtype), torch.randint(shape[axis], (shape[axis],)))


def on_images(layer: Callable[[int], nn.Module], shape: tuple[int, ...], dtype: torch.dtype) -> Case:
    return layer(shape[1]).to(dtype), (torch.randn(shape, dtype=dtype),)


SINGLE_OPS: dict[str, MakeCase] = {}
for size, matrix in MATRICES.items():
    for name, function in OF_A_MATRIX.items():
        SINGLE_OPS[f"{name}-{size}"] = partial(on_matrix, function, matrix)
    for name, (axis, indexing) in WITH_POSITIONS.items():
        SINGLE_OPS[f"{name}-{size}"] = partial(with_positions, axis, indexing, matrix)
for size, batch in IMAGES.items():
    for name, layer in OF_IMAGES.items():
        SINGLE_OPS[f"{name}-{size}"] = partial(on_images, layer, batch)
