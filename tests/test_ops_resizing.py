"""Resizing, grid sampling, padding and pixel shuffles."""

from __future__ import annotations

import pytest
import torch.nn.functional as F
from torch import Tensor, randn
from torch.export import Dim

import castiron
from support import Target, build, check

PLANE = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}


def test_interpolation_modes(default_target: Target) -> None:
    def model(x: Tensor) -> dict[str, Tensor]:
        return {
            "nearest, doubled": F.interpolate(x, scale_factor=2),
            "nearest": F.interpolate(x, scale_factor=(1.7, 0.6)),
            "nearest-exact": F.interpolate(x, (5, 17), mode="nearest-exact"),
            "nearest of bytes": F.interpolate((x * 9).abs().byte(), (5, 17)),
            "linear": F.interpolate(x[0], 23, mode="linear", align_corners=True),
            "bilinear": F.interpolate(x, scale_factor=(1.7, 0.6), mode="bilinear"),
            "bilinear in half": F.interpolate(x.half(), (20, 15), mode="bilinear"),
            "trilinear": F.interpolate(x[None], (4, 5, 13), mode="trilinear"),
            "bicubic": F.interpolate(x, (14, 7), mode="bicubic"),
            "area": F.interpolate(x, (4, 5), mode="area"),
            "antialiased bilinear": F.interpolate(x, (4, 17), mode="bilinear", antialias=True),
            "antialiased bicubic": F.interpolate(x, scale_factor=0.45, mode="bicubic", antialias=True),
        }

    check(default_target, model, randn(2, 3, 9, 11))


def test_interpolation_of_bytes_rounds_as_the_cpu_does(cpu_target: Target) -> None:
    def model(x: Tensor) -> list[Tensor]:
        return [
            F.interpolate(x, (14, 9), mode=mode, antialias=antialias)
            for mode in ("bilinear", "bicubic")
            for antialias in (False, True)
        ]

    check(cpu_target, model, (randn(2, 3, 11, 40) * 80 + 128).clamp(0, 255).byte())


def test_interpolation_of_dynamic_sizes(default_target: Target) -> None:
    def model(x: Tensor) -> list[Tensor]:
        return [
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=0.6, mode="bilinear"),
            F.interpolate(x, (6, 7), mode="bicubic", antialias=True),
        ]

    check(default_target, model, randn(2, 3, 19, 21), randn(2, 3, 35, 10), dynamic_shapes=(PLANE,))


def test_scale_factor_that_kernels_disagree_on_is_refused(cpu_target: Target) -> None:
    with pytest.raises(castiron.Error, match=r"scale factor of 1\.1"):
        build(cpu_target, lambda x: F.interpolate(x, scale_factor=1.1), randn(1, 1, 4, 4))


def test_grid_sampling(default_target: Target) -> None:
    def model(x: Tensor, theta: Tensor, grid: Tensor) -> dict[str, Tensor]:
        return {
            "grid": F.affine_grid(theta, [2, 3, 7, 8], align_corners=False),
            "bilinear": F.grid_sample(x, grid, align_corners=False),
            "nearest": F.grid_sample(x, grid, "nearest", "border", align_corners=True),
            "bicubic": F.grid_sample(x, grid, "bicubic", "reflection", align_corners=False),
        }

    check(default_target, model, (randn(2, 3, 9, 11), randn(2, 2, 3), randn(2, 6, 7, 2)))


def test_padding_and_shuffles(default_target: Target) -> None:
    def model(x: Tensor) -> dict[str, Tensor]:
        padded = {mode: F.pad(x, (3, -1, 1, 2), mode) for mode in ("reflect", "replicate", "circular")}
        return padded | {
            "pixel shuffle": F.pixel_shuffle(x, 2),
            "pixel unshuffle": F.pixel_unshuffle(F.pixel_shuffle(x, 2) + 1, 2),
            "channel shuffle": F.channel_shuffle(x, 2),
        }

    check(default_target, model, randn(2, 8, 5, 6), randn(2, 8, 9, 7), dynamic_shapes=(PLANE,))
