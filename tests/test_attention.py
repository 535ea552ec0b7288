"""The attention kernel's tilings, head widths and masks."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support import check, on_device, runnable


def qkv(batch, heads, queries, keys, width, dtype=torch.float16):
    return tuple(torch.randn(batch, heads, tokens, width).to(dtype) for tokens in (queries, keys, keys))


def attend(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask)


def attend_causally(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.2, enable_gqa=True)


@pytest.mark.parametrize("batch", [1, 12], ids=["keys-shared-out", "queries-shared-out"])
@pytest.mark.parametrize(("width", "dtype"), [(40, torch.float16), (128, torch.bfloat16)])
def test_bias_over_several_steps(target, batch, width, dtype):
    bias = torch.randn(1, 3, 77, 300).to(dtype)
    check(target, attend, (*qkv(batch, 3, 77, 300, width, dtype), bias))


@pytest.mark.parametrize("batch", [2, 9])
def test_causal_grouped_heads_of_any_length(target, batch):
    def grouped(queries, keys):
        q, k, v = qkv(batch, 4, queries, keys, 64)
        return q, k[:, :2].contiguous(), v[:, :2].contiguous()

    queries, keys = ({2: Dim(name, max=1024)} for name in ("queries", "keys"))
    calls = [grouped(*sizes) for sizes in [(100, 120), (1, 1), (333, 333), (200, 65), (5, 700)]]
    check(target, attend_causally, *calls, dynamic_shapes=(queries, keys, keys))


def test_masked_leading_keys(target):
    mask = torch.zeros(2, 1, 153, 153, dtype=torch.float16)
    calls = []
    for fill in (-torch.inf, torch.finfo(torch.float16).min):
        mask[..., :128] = fill
        calls.append((*qkv(2, 3, 153, 153, 64), mask.clone()))
    check(target, attend, *calls)


def test_fully_masked_rows_give_zeros(target):
    mask = torch.rand(20, 20) > 0.5
    mask[7] = False
    arguments = (*qkv(1, 2, 20, 20, 32), mask)
    result = runnable(target, attend, arguments)(*on_device(arguments, target.device).args)
    assert not result[:, :, 7].any()
    torch.testing.assert_close(result.cpu(), attend(*arguments), atol=2e-3, rtol=2e-3)


def test_widths_without_a_kernel_are_decomposed(target):
    check(target, attend_causally, qkv(2, 3, 10, 10, 20))
