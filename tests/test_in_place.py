"""Writes to buffers happen in place, and still leave every earlier read its old values."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import castiron
from support import check


class Cached(nn.Module):
    def __init__(self, step, *shape):
        super().__init__()
        self.step = step
        self.cache = nn.Buffer(torch.randn(shape))

    def forward(self, *inputs):
        return self.step(self.cache, *inputs)


def assert_cache_is_not_copied(compiled):
    memory = compiled.report().memory
    assert memory.example_scratch_bytes < memory.state_bytes / 16


def test_slices_of_a_stacked_cache(target):
    def step(cache, x):
        for layer in range(3):
            cache[layer, 0, :, 5:7] = x
            cache[layer, 1, :, -1] += x[:, 0]
            x = x + cache[layer, 0].sum(1, keepdim=True)
        return x

    calls = [torch.randn(4, 2, 16) for _ in range(2)]
    assert_cache_is_not_copied(check(target, Cached(step, 3, 2, 4, 64, 16), *calls))


def test_a_shift_within_the_buffer_reads_the_old_values(target):
    def step(cache, x):
        oldest = cache[0] * 2
        cache[1:] = cache[:-1].clone()
        cache[0] = x
        return oldest

    check(target, Cached(step, 70, 100), *[torch.randn(100) for _ in range(3)])


def test_old_values_that_are_read_after_the_write(target):
    def step(cache, x):
        before = cache.clone()
        cache[3] = x
        return cache.sum(0) @ before.T, cache

    check(target, Cached(step, 70, 100), *[torch.randn(100) for _ in range(3)])


def test_swapping_two_inputs(target):
    def swap(a, b):
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept.T)
        return kept[0]

    check(target, swap, (torch.randn(90, 90), torch.randn(90, 90)))


def test_an_elementwise_update_is_one_kernel(target):
    def step(cache, x):
        cache.mul_(0.9).add_(x)

    compiled = check(target, Cached(step, 70, 100), torch.randn(100), torch.randn(100))
    assert len(compiled.report().plans[0].steps) == 1


def test_a_long_chain_of_slice_writes(target):
    def fill(x):
        result = torch.zeros(12, 1000, device=x.device)
        for row in range(1, 12):
            result[row] = result[row - 1].flip(0) + x
        return result

    check(target, fill, torch.randn(1000))


def test_parts_that_are_empty_at_run_time(target):
    def join(x, y):
        padded = torch.ones(x.shape[0] + 3, 4, device=x.device)
        padded[4:] = x[1:]
        return torch.cat([x[1:] * 2, y]) + 1, padded, x[1:].sum(0)

    calls = [(torch.randn(rows, 4), torch.randn(2, 4)) for rows in (5, 1, 3)]
    check(target, join, *calls, dynamic_shapes=({0: Dim.AUTO}, None))


def test_positions_from_a_tensor(target):
    def step(cache, positions, x):
        for layer in range(2):
            cache[layer].index_copy_(1, positions, x)
            x = x + cache[layer].amax(1, keepdim=True)
        return x

    calls = [(torch.randperm(256)[:count], torch.randn(4, count, 16)) for count in (5, 1, 200)]
    tokens = Dim("tokens", max=256)
    sizes = {"inputs": ({0: tokens}, {1: tokens})}
    assert_cache_is_not_copied(check(target, Cached(step, 2, 4, 256, 16), *calls, dynamic_shapes=sizes))


def test_a_bad_position_leaves_the_cache_as_it_was(cpu_target):
    model = Cached(lambda cache, position, x: cache.index_copy_(0, position, x).sum(), 8, 16)
    compiled = castiron.compile(model, (torch.tensor([1]), torch.ones(1, 16)))
    with pytest.raises(castiron.Error, match="index out of range"):
        compiled(torch.tensor([8]), torch.ones(1, 16))
    assert torch.equal(compiled.state_dict()["cache"], model.cache)
