"""Convolution, pooling and the norms over channels."""

from __future__ import annotations

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn
from torch.export import Dim

import castiron
from benchmarks.accuracy import Referee
from support import Target, check

IMAGE_SIZES = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_convolutions(target: Target, dtype: torch.dtype) -> None:
    def model(x: Tensor, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
        return {
            "padded": F.conv2d(x, weight, bias, padding=1),
            "strided and dilated": F.conv2d(x, weight, None, (2, 1), (0, 3), (1, 2)),
            "same, with an even kernel": F.conv2d(x, weight[..., :2], bias, padding="same"),
            "grouped": F.conv2d(x, weight[:, :4], bias, groups=2),
            "depthwise, with a multiplier": F.conv2d(x[:, :4], weight[:, :1], bias, 2, 1, groups=4),
            "1d without a batch": F.conv1d(x[0].flatten(1), weight[..., 0], bias, 3),
            "3d": F.conv3d(x.unflatten(1, (2, 4)), weight.unflatten(1, (4, 2))[:, :2], bias),
            "transposed": F.conv_transpose2d(x, weight[:, :4], bias, 2, (3, 1), (1, 0), 2),
            "transposed depthwise": F.conv_transpose2d(x, weight[:, :1], bias, (3, 2), 1, groups=8),
            "folded": F.fold(F.unfold(x, 3, (1, 2), 1, 2), x.shape[2:], 3, (1, 2), 1, 2),
        }

    check(target, model, (randn(2, 8, 9, 10).to(dtype), randn(8, 8, 3, 3).to(dtype), randn(8).to(dtype)))


def test_pooling(target: Target) -> None:
    def model(x: Tensor) -> dict[str, Tensor]:
        steps = (x * 2).round()  # so that there are ties
        steps = steps.masked_fill(steps == 3, torch.nan)
        return {
            "max": F.max_pool2d(x, 3, 2, 1),
            "max with positions": F.max_pool2d(steps, 3, 2, 1, (1, 2), ceil_mode=True, return_indices=True),
            "max of no element": F.max_pool2d(x[:, :, :1], 2, 1, 1, 2, return_indices=True),
            "fractional max": F.fractional_max_pool2d_with_indices(
                x, 2, (5, 4), _random_samples=x[..., 0, :2].sigmoid()
            ),
            "unpooled": F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(9, 11)),
            "adaptive max": F.adaptive_max_pool2d(steps, (4, 3), return_indices=True),
            "average": F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            "average of the input alone": F.avg_pool1d(x[0], 4, 3, 2, count_include_pad=False),
            "average with a divisor": F.avg_pool3d(x, 2, divisor_override=3),
            "adaptive average": F.adaptive_avg_pool2d(x, (4, 13)),
            "global average": F.adaptive_avg_pool2d(x, 1),
        }

    check(target, model, randn(2, 3, 9, 11))


def test_dynamic_image(target: Target) -> None:
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.ConvTranspose2d(8, 4, 4, 2, 1),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d((3, 5)),
    )
    images = randn(4, 3, 32, 40), randn(3, 3, 47, 23)
    check(target, model, *images, dynamic_shapes=(IMAGE_SIZES,))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_norms_over_channels(target: Target, dtype: torch.dtype) -> None:
    class Norms(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.evaluating = nn.BatchNorm2d(4).eval()
            self.training_batch = nn.BatchNorm2d(4, momentum=0.3)
            self.untracked = nn.BatchNorm2d(4, affine=False, track_running_stats=False)
            self.instance = nn.InstanceNorm2d(4, affine=True, track_running_stats=True)
            for tensor in self.state_dict().values():
                if tensor.is_floating_point():
                    tensor.uniform_(0.5, 2)

        def forward(self, x: Tensor) -> list[Tensor]:
            return [norm(x) for norm in self.children()]

    check(target, Norms().to(dtype), randn(3, 4, 5, 6).to(dtype), (randn(3, 4, 5, 6) + 3).to(dtype))


def test_a_decomposed_batch_norm_advances_half_statistics(cpu_target: Target) -> None:
    norm, x = nn.BatchNorm1d(3).half(), randn(5, 3).half()
    compiled = castiron.compile(torch.export.export(norm, (x,)).run_decompositions(), strict=True)
    Referee(norm).judge(compiled, (x,))
