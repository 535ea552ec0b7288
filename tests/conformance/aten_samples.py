"""OpInfos for the ATen operators that PyTorch's own reach only through others, or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_dtype import custom_types
from torch.testing._internal.opinfo.core import OpInfo, SampleInput

aten = torch.ops.aten
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)

Calls = dict[str, list[tuple[Any, ...]]]

# Their further results are for their backward, and differ between PyTorch's own kernels.
FIRST_RESULT_ONLY = {
    "_embedding_bag",
    "_fused_moving_avg_obs_fq_helper",
    "_native_batch_norm_legit_no_training",
    "cudnn_batch_norm",
    "log_sigmoid_forward",
}


class Maker:
    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype

    def __call__(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device).to(self.dtype)

    def integers(self, *shape: int, below: int) -> Tensor:
        return torch.randint(below, shape, device=self.device)

    def norm_weights(self, channels: int) -> tuple[Tensor, ...]:
        return self(channels), self(channels), self(channels), self(channels).abs() + 0.5


def movement(x: Maker) -> Calls:
    return {
        "_pad_circular": [(x(2, 3, 5), [2, 1]), (x(2, 3, 4, 5), [1, 0, 3, -1])],
        "_reshape_alias": [(x(4, 6), [2, 12], [12, 1])],
        "_reshape_copy": [(x(4, 6), [3, -1]), (x(4, 6).T, [24])],
        "_unsafe_index": [(x(4, 6), [None, x.integers(2, 3, below=4)])],
        "_unsafe_view": [(x(4, 6), [3, -1])],
        "alias": [(x(4, 6).T,)],
        "col2im": [(x(2, 12, 12), [4, 5], [2, 2], [1, 1], [0, 0], [1, 1])],
        "copy": [(x(4, 6), x(6)), (x(4, 6), x.integers(4, 1, below=9))],
        "detach": [(x(4, 6),)],
        "im2col": [(x(2, 3, 7, 8), [2, 3], [2, 1], [1, 0], [1, 2])],
        "index": [(x(4, 5, 6), [x.integers(3, below=4), None, x.integers(2, 1, below=4)])],
        "lift_fresh_copy": [(x(4, 6),)],
        "sym_numel": [(x(4, 6),)],
        "sym_size": [(x(4, 6), -1)],
        "zero": [(x(4, 6),)],
    } | {
        f"{mode}_pad{axes}d": [
            (x(*[3, 4, 5, 6, 4][: axes + extra]), [2, 1, 0, 3, 1, -1][: 2 * axes]) for extra in (1, 2)
        ]
        for mode in ("reflection", "replication")
        for axes in (1, 2, 3)
    }


def resampling(x: Maker) -> Calls:
    def image(axes: int) -> Tensor:
        return x(2, 3, *[5, 6, 4][:axes])

    def sizes(axes: int, *middle: Any) -> list[tuple[Any, ...]]:
        return [
            (image(axes), [7, 3, 8][:axes], *middle, None),
            (image(axes), None, *middle, [1.5, 2, 0.5][:axes]),
        ]

    return {
        "_adaptive_avg_pool2d": [(image(2), [3, 4])],
        "_adaptive_avg_pool3d": [(image(3), [3, 4, 1])],
        "grid_sampler": [(image(2), x(2, 4, 7, 2), 0, padding, False) for padding in range(3)],
        "max_pool2d_with_indices": [(image(2), [3, 2], [2, 1], [1, 0], [1, 2], True)],
        "max_pool3d_with_indices": [(image(3), [2, 2, 2])],
        "upsample_bicubic2d": sizes(2, False) + sizes(2, True),
        "upsample_bilinear2d": sizes(2, False) + sizes(2, True),
        "upsample_linear1d": sizes(1, False) + sizes(1, True),
        "upsample_trilinear3d": sizes(3, False) + sizes(3, True),
    } | {f"upsample_nearest{axes}d": sizes(axes) for axes in (1, 2, 3)}


def layers(x: Maker) -> Calls:
    bags = x(9, 4), x.integers(7, below=7), torch.tensor([0, 2, 2, 6], device=x.device)
    windows = [2, 1], [1, 0], [1, 2]
    return {
        "_embedding_bag": [(*bags, False, mode) for mode in range(3)],
        "_log_softmax": [(x(3, 5, 4), axis, False) for axis in (0, -1)],
        "_native_batch_norm_legit_no_training": [(x(5, 3, 4), *x.norm_weights(3), 0.1, 1e-5)],
        "_prelu_kernel": [(x(2, 3, 4), x(1, 3, 1))],
        "_softmax": [(x(3, 5, 4), axis, False) for axis in (0, -1)],
        "convolution": [
            (x(2, 4, 7, 8), x(6, 2, 3, 2), x(6), *windows, False, [0, 0], 2),
            (x(2, 4, 7, 8), x(4, 3, 3, 2), x(6), *windows, True, [1, 0], 2),
        ],
        "log_sigmoid_forward": [(x(4, 6) * 20,)],
        "native_dropout": [(x(4, 6), 0.3, train) for train in (False, True)],
        "native_group_norm": [(x(2, 6, 5), x(6), x(6), 2, 6, 5, 3, 1e-5)],
        "nll_loss_forward": [(x(4, 6), x.integers(4, below=4), x(6).abs(), mode, 2) for mode in range(3)],
    }


def in_float32(x: Maker) -> Calls:
    on = torch.ones(1, dtype=torch.int64, device=x.device)
    observed = -x(1).abs(), x(1).abs(), x(1).abs(), torch.zeros(1, dtype=torch.int32, device=x.device)
    return {
        "_cdist_forward": [(x(2, 4, 6), x(2, 5, 6), order, None) for order in (0.0, 1.0, 2.0, 3.5)],
        "_euclidean_dist": [(x(4, 6), x(5, 6))],
        "_fused_moving_avg_obs_fq_helper": [(x(4, 6), on, on.clone(), *observed, 0.1, 0, 255, 0)],
        "_int_mm": [(x.integers(24, 16, below=99).char(), -x.integers(16, 8, below=99).char())],
        "_local_scalar_dense": [(x(),), (x.integers(1, below=9),)],
        # In half types, export records other dtypes for its results than eager gives.
        "_native_batch_norm_legit_functional": [(x(5, 3, 4), *x.norm_weights(3), True, 0.1, 1e-5)],
        "_pdist_forward": [(x(5, 6), order) for order in (1.0, 2.0, torch.inf)],
        "_unique2": [(x(20).round(), True, True, True)],
        "unique_dim": [(x(12, 2).sign(), 0, True, True, True)],
    }


def in_cudnn(x: Maker) -> Calls:
    return {
        "cudnn_batch_norm": [(x(5, 3, 4), *x.norm_weights(3), train, 0.1, 1e-5) for train in (False, True)],
        "cudnn_grid_sampler": [(x(2, 3, 5, 6), x(2, 4, 7, 2))],
    }


def with_samples(
    calls: Callable[[Maker], Calls], dtypes: tuple[torch.dtype, ...], cpu: bool = True
) -> Iterator[OpInfo]:
    def samples(op: OpInfo, device: str, dtype: torch.dtype, *_: Any, **__: Any) -> Iterator[SampleInput]:
        for first, *others in calls(Maker(device, dtype))[op.name.removeprefix("aten.")]:
            yield SampleInput(first, args=tuple(others))

    for name in calls(Maker("meta", dtypes[0])):
        op = getattr(aten, name)
        yield OpInfo(
            f"aten.{name}",
            op=(lambda *args, op=op: op(*args)[0]) if name in FIRST_RESULT_ONLY else op,
            dtypes=custom_types(*(dtypes if cpu else ())),
            dtypesIfCUDA=custom_types(*dtypes),
            sample_inputs_func=samples,
            supports_out=False,
        )


def aten_operators() -> list[OpInfo]:
    return [
        *with_samples(movement, FLOATS),
        *with_samples(resampling, FLOATS[:2]),
        *with_samples(layers, FLOATS),
        *with_samples(in_float32, FLOATS[:1]),
        *with_samples(in_cudnn, FLOATS[:1], cpu=False),
    ]
