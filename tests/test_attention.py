"""The attention kernels: their tilings, head widths and layouts. Masks are in test_attention_masks.py."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support import assert_same_bits, check, kinds, on_device, runnable


def qkv(batch, heads, queries, keys, width, dtype=torch.float16, *, key_heads=None, value_width=None):
    key_heads = key_heads or heads
    shapes = [(heads, queries, width), (key_heads, keys, width), (key_heads, keys, value_width or width)]
    return tuple(torch.randn(batch, *shape).to(dtype) for shape in shapes)


def attend(q, k, v, mask=None):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=q.shape[1] != k.shape[1])


def steps_until_attention(compiled):
    steps = kinds(compiled)
    return steps[: steps.index("attention")]


def attend_causally(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.2, enable_gqa=True)


@pytest.mark.parametrize("batch", [1, 12], ids=["keys-shared-out", "queries-shared-out"])
@pytest.mark.parametrize(("width", "dtype"), [(40, torch.float16), (128, torch.bfloat16)])
def test_bias_over_several_steps(target, batch, width, dtype):
    bias = torch.randn(1, 3, 77, 300).to(dtype)
    check(target, attend, (*qkv(batch, 3, 77, 300, width, dtype), bias))


@pytest.mark.parametrize("batch", [2, 40])
def test_causal_grouped_heads_of_any_length(gpu_target, batch):
    queries, keys = ({2: Dim(name, max=1024)} for name in ("queries", "keys"))
    lengths = [(100, 120), (1, 1), (333, 333), (200, 65), (5, 700), (1024, 1024)]
    calls = [qkv(batch, 4, *sizes, 64, key_heads=2) for sizes in lengths]
    check(gpu_target, attend_causally, *calls, dynamic_shapes=(queries, keys, keys))


@pytest.mark.parametrize(("width", "value_width"), [(8, 8), (80, 80), (192, 128), (256, 256)])
def test_head_widths_when_prefilling_and_decoding(gpu_target, width, value_width):
    def both(q, k, v):
        return attend(q, k, v), attend(q[:, :, :1], k, v)

    check(gpu_target, both, qkv(5, 12, 300, 530, width, torch.bfloat16, key_heads=4, value_width=value_width))


@pytest.mark.parametrize("width", [24, 64, 128])
def test_float32_is_fused_and_keeps_its_digits(gpu_target, width):
    def forms(q, k, v, bias):
        return attend(q, k, v, bias), attend(q[:, :, :1], k, v), attend_causally(q, k[:, :2], v[:, :2])

    arguments = (*qkv(4, 8, 150, 1100, width, torch.float32), torch.randn(150, 1100))
    assert kinds(check(gpu_target, forms, arguments)).count("attention") == 3


@pytest.mark.parametrize(("batch", "tokens"), [(32, 197), (24, 384), (8, 128)])
def test_heads_are_read_in_place_from_a_joined_projection(gpu_target, batch, tokens):
    def self_attention(joined):
        return attend(*joined.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)

    compiled = check(gpu_target, self_attention, torch.randn(batch, tokens, 3, 12, 64).half())
    assert kinds(compiled) == ["attention"]


def test_broadcast_operands(gpu_target):
    def shared(q, k, v):
        one_query = q[:1, :1].expand_as(q)
        one_key = k[:, :, :1].expand_as(k)
        return attend(one_query, k[:1].expand_as(k), v), attend(q, one_key, v)

    check(gpu_target, shared, qkv(6, 8, 150, 150, 64))


def test_repeated_key_heads_are_not_copied(gpu_target):
    def repeat(x):
        return x[:, :, None].expand(-1, -1, 4, -1, -1).flatten(1, 2)

    def attend_repeated(q, k, v):
        return attend(q, repeat(k), v.repeat_interleave(4, dim=1))

    compiled = check(gpu_target, attend_repeated, qkv(2, 8, 1, 300, 64, key_heads=2))
    assert steps_until_attention(compiled) == []


@pytest.mark.parametrize("batch", [1, 12], ids=["keys-shared-out", "queries-shared-out"])
def test_huge_scores_and_a_negative_scale(gpu_target, batch):
    def extremes(q, k, v):
        return attend(q * 3000, k * 3000, v), F.scaled_dot_product_attention(q, k, v, scale=-0.1)

    arguments = qkv(batch, 4, 70, 300, 64)
    compiled = runnable(gpu_target, extremes, arguments)
    q, k, v = arguments
    expected = (
        attend((q * 3000).double(), (k * 3000).double(), v.double()),
        extremes(q.double(), k.double(), v.double())[1],
    )
    for ours, exact in zip(compiled(*on_device(arguments, "cuda").args), expected, strict=True):
        torch.testing.assert_close(ours.cpu().double(), exact, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("queries", [1, 500], ids=["decoding", "prefilling"])
def test_the_bits_repeat(gpu_target, queries):
    arguments = qkv(2, 32, queries, 3000, 128, key_heads=4)
    compiled = runnable(gpu_target, attend_causally if queries > 1 else attend, arguments)
    on_gpu = on_device(arguments, "cuda").args
    first = compiled(*on_gpu)
    for _ in range(20):
        assert_same_bits(compiled(*on_gpu), first)


def test_widths_without_a_kernel_are_decomposed(target):
    check(target, attend_causally, qkv(2, 3, 10, 10, 20))
