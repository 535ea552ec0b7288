"""The scan, sort and scatter kernels, at the lengths where their tilings change."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support import check, kinds, runnable

LENGTHS = [100, 2, 1, 31, 33, 1024, 1025, 8192, 9001]
ANY_LENGTH = {1: Dim("length", max=10000)}


def with_ties(length):
    x = torch.randn(3, length).mul(4).round()
    x[0, ::7] = torch.nan
    x[1, ::5] = -0.0
    x[2, ::11] = -torch.inf
    return x


def test_scans(target):
    def scans(x):
        return x.cumsum(1), (x > 0).cumsum(1), x.cummax(1).values, x.logcumsumexp(1), x.half().cumsum(0)

    check(target, scans, *[torch.randn(3, length) for length in LENGTHS], dynamic_shapes=[ANY_LENGTH])


def test_sorts_are_stable_and_put_nan_last(target):
    def orders(x):
        keys = [x, x.double(), x.bfloat16(), x.nan_to_num(0, 9, -9).long() * 2**40, x > 0]
        return [key.argsort(stable=True, descending=down) for key in keys for down in (False, True)]

    check(target, orders, *map(with_ties, LENGTHS), dynamic_shapes=[ANY_LENGTH])


def test_sorts_in_which_few_digits_vary(gpu_target):
    def orders(*keys):
        return [key.argsort(stable=True) for key in keys]

    experts, wide = torch.randint(32, (3, 5000)), torch.randint(-(2**62), 2**62, (20, 9000))
    check(gpu_target, orders, (experts, wide, torch.ones(2, 600), with_ties(1999).half()))


def test_long_sorts_are_split(hopper):
    def orders(x):
        keys = [
            (x, False),
            (x.bfloat16(), True),
            (x.nan_to_num(0, 9, -9).long() * 2**40, False),
            (x[0] > 0, True),
        ]
        return [key.argsort(stable=True, descending=down) for key, down in keys]

    lengths = [9001, 2, 33, 20000]
    compiled = check(hopper, orders, *map(with_ties, lengths), dynamic_shapes=[{1: Dim("length", max=20000)}])
    assert "scatter" in kinds(compiled, -1)


def test_scatters_with_repeated_positions(target):
    def scatters(positions, x):
        bins = torch.zeros(3, 10, dtype=x.dtype, device=x.device)
        rows = x[0, :, None].expand(-1, 8)
        return (
            bins.scatter_add(1, positions, x),
            bins.scatter_reduce(1, positions, x, "amax"),
            bins.scatter(1, positions, positions * 2),
            rows.new_zeros(10, 8).index_add(0, positions[0], rows),
            x.new_ones(10).index_add(0, positions[1], x[1]),
        )

    calls = [(torch.randint(10, (3, length)), torch.randint(-99, 99, (3, length))) for length in LENGTHS]
    check(target, scatters, *calls, dynamic_shapes=[ANY_LENGTH, ANY_LENGTH])


def test_short_windows_and_short_norms(target):
    def model(x):
        return x.unflatten(0, (-1, 3)).sum(1), x.softmax(-1), x.T.amin(0) * 2

    compiled = check(target, model, torch.randn(900, 7))
    assert kinds(compiled) == ["loop", "reduction", "loop"]


@pytest.mark.parametrize("rows", [5, 1001])
def test_norms_whose_threads_take_several_runs(hopper, rows):
    def norms(narrow, wide, long, order):
        total = narrow + wide[:, order]
        return (
            F.layer_norm(narrow, (768,)),
            total,
            total.softmax(-1),
            F.rms_norm(long, (8192,)),
            wide.amax(-1),
        )

    tensors = (torch.randn(rows, 768).half(), torch.randn(rows, 768), torch.randn(rows, 8192).bfloat16())
    check(hopper, norms, (*tensors, torch.randperm(768)))


@pytest.mark.parametrize("longest", [300, 10000], ids=["redirected", "sorted"])
def test_the_last_of_the_rows_sent_to_one_place_stays(gpu_target, longest):
    def replace(table, positions, rows):
        return table.index_copy(0, positions, rows * 2 + 1)

    def example(length):
        return torch.zeros(50, 8), torch.randint(50, (length,)), torch.randn(length, 8)

    length = {0: Dim("length", max=longest)}
    compiled = runnable(gpu_target, replace, example(20), dynamic_shapes=(None, length, length))
    assert ("sort" in kinds(compiled)) == (longest == 10000)
    for table, positions, rows in map(example, [1, 20, 300]):
        result = compiled(table.cuda(), positions.cuda(), rows.cuda())
        for position, row in zip(positions, rows, strict=True):
            table[position] = row * 2 + 1
        assert torch.equal(result.cpu(), table)
