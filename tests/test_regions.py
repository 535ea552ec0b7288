"""Blocks that turn autocast or gradients on and off."""

from __future__ import annotations

from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from support import Target, check


class Mixed(nn.Module):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.convolution = nn.Conv1d(8, 16, 3, padding=1)
        self.batch_norm = nn.BatchNorm1d(16).eval()
        self.linear = nn.Linear(32, 32)
        self.layer_norm = nn.LayerNorm(32)
        self.scale = nn.Parameter(torch.tensor(1.37))

    def forward(self, x: Tensor) -> Any:
        with torch.autocast(x.device.type, dtype=self.dtype):
            h = self.batch_norm(self.convolution(x))
            y = self.linear(h).relu_() * self.scale
            attended = F.scaled_dot_product_attention(y[None], self.layer_norm(y.float())[None], h[None])
            with torch.autocast(x.device.type, enabled=False), torch.no_grad():
                exact = self.linear(x)
            # What these give differs from device to device.
            by_policy = y.softmax(-1), y.exp(), y.sum(-1), y.prod(0), torch.cat([y, x], 1), y + x[:, :1]
        return y, attended, exact, by_policy


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(target: Target, dtype: torch.dtype) -> None:
    check(target, Mixed(dtype), torch.randn(2, 8, 32))


def test_autocast_around_the_export(target: Target) -> None:
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 32))
    with torch.autocast(target.device, dtype=torch.bfloat16, cache_enabled=False):
        check(target, model, torch.randn(16, 32))
