"""Generated loops and reductions: row lengths, vector widths, and the arithmetic of the preludes."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support import assert_same_bits, check, kinds, on_device, runnable


def row_statistics(x):
    return x.softmax(-1), F.layer_norm(x, x.shape[-1:]), x.sum(-1), x.amax(0)


@pytest.mark.parametrize("length", [3, 100, 1000, 50_001])
def test_rows_of_each_length(target, length):
    check(target, row_statistics, torch.randn(37, length))


def test_very_many_rows_and_very_long_ones(target):
    check(target, row_statistics, torch.randn(4099, 768).half())
    check(target, row_statistics, torch.randn(3, 100003))


def test_rows_of_dynamic_length(target):
    def statistics(x):
        return x.softmax(-1), x - x.mean(-1, keepdim=True), x.square().sum()

    calls = [torch.randn(shape).half() for shape in [(5, 64), (1, 1), (3, 4097), (130, 31)]]
    check(target, statistics, *calls, dynamic_shapes=({0: Dim("rows"), 1: Dim("length")},))


@pytest.mark.parametrize("shape", [(1000, 264), (70_001, 12), (3, 333, 77)], ids=str)
def test_reductions_down_columns(target, shape):
    def statistics(x, counts):
        return x.sum(-2), x.float().var(-2), x.argmax(-2), x.softmax(-2), (x > 3).any(-2), counts.sum(-2)

    check(target, statistics, (torch.randn(shape).half(), torch.randint(100, shape)))


def test_columns_of_dynamic_length(target):
    calls = [torch.rand(shape) for shape in [(20_000, 64), (1, 64), (33, 64), (300_001, 64)]]
    check(target, lambda x: (x.sum(0), x.amin(0)), *calls, dynamic_shapes=({0: Dim("length")},))


@pytest.mark.parametrize("width", [96, 320, 1152])
def test_many_norms_of_each_width(gpu_target, width):
    def norms(x, weight):
        return F.linear(F.layer_norm(F.linear(x, weight), [width]), weight.T)

    check(gpu_target, norms, (torch.randn(9001, 64).half(), torch.randn(width, 64).half() / 8))


def test_softmax_of_a_large_transpose(target):
    compiled = check(
        target, lambda x, y: (x + y.mT).softmax(-1), (torch.randn(20, 256, 256), torch.randn(20, 256, 256))
    )
    assert kinds(compiled) == ["loop", "reduction"]


def test_scans_of_many_short_rows(target):
    check(target, lambda x: (x.cumsum(0), x.T.cummax(1)), torch.randn(5, 3001))


def test_large_loops_of_odd_sizes_and_transposes(target):
    def loops(x, tall, rows):
        return x.sigmoid(), x[rows], x.T + 1, tall.T.contiguous(), x[:1000, :1024].T.float().contiguous()

    check(
        target, loops, (torch.randn(1531, 1999).half(), torch.randn(5003, 12), torch.randint(1531, (1400,)))
    )


def test_long_sums_keep_their_digits(target):
    check(target, lambda x: x.sum(-1), torch.rand(2, 3_000_000))


def test_vectorised_functions_are_as_accurate_as_pytorchs(target):
    def functions(narrow, wide):
        return narrow.exp(), narrow.tanh(), narrow.erf(), wide.tanh(), wide.erf(), wide.sigmoid()

    specials = torch.tensor([0.0, -0.0, torch.inf, -torch.inf, torch.nan, 200, -200, 1e-30])
    narrow, wide = (torch.cat([torch.linspace(-end, end, 20_000), specials]) for end in (1, 6))
    check(target, functions, (narrow, wide), allowance=False)


def test_exp_over_its_whole_range(target):
    x = torch.linspace(-110, 90, 100_000)
    result = runnable(target, lambda x: x.exp(), x)(x.to(target.device))
    torch.testing.assert_close(result.cpu(), x.double().exp().float(), rtol=3e-7, atol=3e-45)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_casts_round_every_half_value_and_tie_exactly(target, dtype):
    def casts(halves, floats):
        return halves.float(), floats.to(dtype)

    halves = torch.arange(2**16).to(torch.int16).view(dtype)
    halves = halves[~halves.isnan()]
    ties = (halves[:-1].float() + halves[1:].float()).nan_to_num(0) / 2
    around_ties = [ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)]
    floats = torch.cat([halves.float(), *around_ties, torch.tensor([65519.9, 65520, 3.4e38, 1e-40])])
    compiled = runnable(target, casts, (halves, floats))
    assert_same_bits(compiled(*on_device((halves, floats), target.device).args), casts(halves, floats))


def test_a_wide_value_equals_its_own_stored_maximum(target):
    def hits(a, b):
        product = a * b
        return product == product.amax(0, keepdim=True)

    arguments = tuple(torch.randn(2, 40, 50).half())
    assert runnable(target, hits, arguments)(*on_device(arguments, target.device).args).any(0).all()


def test_concatenations_of_few_and_many_parts(target):
    def joined(x):
        rotated = torch.cat([-x[:, 32:], x[:, :32]], 1)
        return rotated * x, torch.cat([x[:, :width].sin() for width in range(1, 9)], 1).sum(1)

    check(target, joined, torch.randn(100, 64), torch.randn(1, 64), dynamic_shapes=({0: Dim("rows")},))


def test_more_elements_than_an_int32_can_count(target):
    def model(x, positions):
        y = x.flip(0) + 1
        return y, y.flatten()[positions], x.amax(1)

    columns = 2**21 + 8
    example = (torch.empty(1024, columns, dtype=torch.uint8), torch.tensor([5, 2**31 + 9, -1]))
    compiled = runnable(target, model, example)
    x = torch.zeros(1024, columns, dtype=torch.uint8, device=target.device)
    x[0, -1], x[-1, 5] = 7, 9
    y, picked, largest = compiled(x, example[1].to(target.device))

    assert (y[-1, -1], y[0, 5], y.count_nonzero()) == (8, 10, x.numel())
    assert picked.tolist() == [10, 1, 8]
    assert largest.tolist() == [7, *[0] * 1022, 9]


def test_positions_that_are_widened_bools(target):
    x = torch.randn(3, 128) > 0
    x[:, 0], x[:, 1], x[:, -1] = False, True, False
    check(target, lambda x: x.gather(1, x.long()), x)
