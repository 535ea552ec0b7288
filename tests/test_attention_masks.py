"""Attention's masks: what is proved, what is measured at run time, and that their meaning holds."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support import Target, build, check, on_device, runnable
from test_attention import attend, qkv, steps_until_attention

# The batch decides which kernel and tiling the tests below get.
each_tiling = pytest.mark.parametrize("batch", [1, 14], ids=["keys-shared-out", "queries-shared-out"])


def positions_of(q, k):
    return torch.arange(q.shape[2], device=q.device)[:, None], torch.arange(k.shape[2], device=k.device)


def lower_triangle(q, k, v, padding):
    return attend(q, k, v, q.new_ones(q.shape[2], k.shape[2], dtype=torch.bool).tril())


def upper_triangle_of_infinities(q, k, v, padding):
    return attend(q, k, v, q.new_full((q.shape[2], k.shape[2]), -torch.inf).triu(1))


def always_true(q, k, v, padding):
    query, key = positions_of(q, k)
    return attend(q, k, v, (query >= 0) & (key >= 0))


def sliding_window(q, k, v, padding):
    query, key = positions_of(q, k)
    return attend(q, k, v, (key <= query + 3) & ~(key < query - 150))


def causal_and_padded(q, k, v, padding):
    query, key = positions_of(q, k)
    return attend(q, k, v, (key <= query) & padding[:, None, None])


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        (always_true, []),
        (lower_triangle, []),
        (upper_triangle_of_infinities, []),
        (sliding_window, ["loop"]),
        (causal_and_padded, ["reduction"]),
    ],
)
def test_only_what_cannot_be_proved_is_measured(model, steps):
    arguments = (*qkv(1, 2, 300, 300, 32), torch.ones(1, 300, dtype=torch.bool))
    compiled = build(Target("cuda-portable"), model, arguments)
    assert steps_until_attention(compiled) == steps


@each_tiling
def test_masks_made_of_positions(gpu_target, batch):
    def several(*arguments):
        return [model(*arguments) for model in (lower_triangle, sliding_window, causal_and_padded)]

    def call(tokens):
        padding = torch.rand(batch, tokens) > 0.1
        padding[:, 0] = True
        return *qkv(batch, 4, tokens, tokens, 64), padding

    length = Dim("tokens", max=1024)
    shapes = (({2: length}, {2: length}, {2: length}, {1: length}),)
    check(gpu_target, several, call(300), call(2), call(777), dynamic_shapes=shapes)


@each_tiling
def test_padding_on_either_side_or_within(gpu_target, batch):
    def call(is_visible):
        lengths = torch.randint(1, 400, (batch, 1))
        return *qkv(batch, 4, 150, 400, 64), is_visible(torch.arange(400), lengths)[:, None, None]

    paddings = [torch.lt, torch.ge, lambda key, length: (key % 200 < 30) | (key == length)]
    check(gpu_target, attend, *map(call, paddings))


@each_tiling
def test_masks_given_as_numbers(gpu_target, batch):
    query, key = torch.arange(153)[:, None], torch.arange(353)
    patterns = [key >= 256, key <= query + 200, (key // 100 == query // 50), (key + query) % 3 == 0]
    masks = [
        torch.where(visible, 0, fill).expand(batch, 1, 153, 353).half().contiguous()
        for visible in patterns
        for fill in (-torch.inf, torch.finfo(torch.float16).min)
    ]
    check(gpu_target, attend, *((*qkv(batch, 3, 153, 353, 64), mask) for mask in masks))


@each_tiling
def test_a_bias_for_each_head_under_a_padding_mask(gpu_target, batch):
    def biased(q, k, v, bias, lengths):
        _, key = positions_of(q, k)
        padding = (key % 1000 < lengths).view(batch, 1, 1, -1)
        return attend(q, k, v, bias + q.new_zeros(()).masked_fill(~padding, -torch.inf))

    bias = torch.randn(1, 4, 90, 300).half()
    check(gpu_target, biased, (*qkv(batch, 4, 90, 300, 64), bias, torch.randint(1, 300, (batch, 1))))


@each_tiling
def test_rows_without_keys_give_zeros(target, batch):
    mask = torch.rand(200, 200) > 0.5
    mask[7] = mask[8:] = False
    arguments = (*qkv(batch, 2, 200, 200, 32), mask)
    result = runnable(target, attend, arguments)(*on_device(arguments, target.device).args)
    assert not result[:, :, 7:].any()
    torch.testing.assert_close(result.cpu(), attend(*arguments), atol=2e-3, rtol=2e-3)


@each_tiling
def test_the_lowest_finite_number_hides_a_key_only_beside_a_higher_one(gpu_target, batch):
    mask = torch.zeros(batch, 1, 1, 300, dtype=torch.bfloat16)
    mask[..., :200] = mask[0] = torch.finfo(torch.bfloat16).min
    q, k, v = qkv(batch, 4, 100, 300, 64, torch.bfloat16)
    result = runnable(gpu_target, attend, (q, k, v, mask))(*on_device((q, k, v, mask), "cuda").args)
    expected = attend(q.float(), k.float(), v.float(), mask.float())
    torch.testing.assert_close(result.cpu().float(), expected, atol=1e-2, rtol=1e-2)


def attend_to_cache(q, k, v, positions):
    _, key = positions_of(q, k)
    return F.scaled_dot_product_attention(q, k, v, key <= positions[:, None, :, None], enable_gqa=True)


@pytest.mark.parametrize(("batch", "queries", "width"), [(1, 1, 64), (3, 5, 128), (40, 1, 128), (2, 300, 64)])
def test_a_cache_filled_to_any_length(gpu_target, batch, queries, width):
    tensors = qkv(batch, 16, queries, 2100, width, torch.bfloat16, key_heads=4)
    starts = [torch.randint(2100 - queries, (batch, 1))]
    starts += [torch.full((batch, 1), start) for start in (0, 128, 2100 - queries, 2**63 - 1 - queries)]
    calls = [(*tensors, start + torch.arange(queries)) for start in starts]
    compiled = check(gpu_target, attend_to_cache, *calls)
    assert steps_until_attention(compiled) == ["loop"]


def test_decoding_reads_only_the_filled_part_of_a_cache(gpu_target):
    q, k, v = qkv(1, 8, 1, 2048, 64, key_heads=2)
    positions = torch.tensor([[600]])
    expected = attend_to_cache(q, k, v, positions)
    k[:, :, 601:] = v[:, :, 601:] = torch.nan
    compiled = runnable(gpu_target, attend_to_cache, (q, k, v, positions))
    result = compiled(*on_device((q, k, v, positions), "cuda").args)
    torch.testing.assert_close(result.cpu(), expected, atol=1e-3, rtol=2e-3)
