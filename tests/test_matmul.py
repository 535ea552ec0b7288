"""Matmuls of awkward sizes and layouts, with the epilogues that fuse into them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from support import check, kinds

HALF = torch.float16


def randn(*shape, dtype=HALF):
    return torch.randn(shape).to(dtype)


class ResidualMlp(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.up = nn.Linear(width, inner)
        self.down = nn.Linear(inner, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(x + self.down(F.gelu(self.up(x))))


class Projections(nn.Module):
    """Three that can be joined, one stored [in, out], and one whose weight is also an embedding."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(64, width) for width in (64, 16, 24))
        self.transposed = nn.Parameter(torch.randn(64, 40))
        self.table = nn.Embedding(50, 64)

    def forward(self, ids):
        x = self.table(ids)
        return self.q(x), self.k(x), self.v(x), x @ self.transposed, F.linear(x, self.table.weight)


class GatedMlps(nn.Module):
    """Gates from a weight of their own, and from halves of even and of odd width."""

    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(72, 200, bias=False), nn.Linear(72, 200, bias=False)
        self.even, self.odd = nn.Linear(72, 2 * 36), nn.Linear(72, 2 * 21)

    def forward(self, x):
        return F.silu(self.gate(x)) * self.up(x), F.glu(self.even(x)), F.glu(self.odd(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_sizes_that_fit_no_tile(target, dtype):
    def products(a, odd, even, bias, short_a, short_b):
        return F.linear(a, odd), F.linear(a, even, bias).relu(), short_a @ short_b

    shapes = [(77, 200), (35, 200), (50, 200), (50,), (9, 13), (13, 7)]
    check(target, products, tuple(randn(*shape, dtype=dtype) for shape in shapes))


def test_one_row_keeps_its_digits_over_a_long_sum(cpu_target):
    check(cpu_target, nn.Linear(20_000, 256), torch.rand(1, 20_000))


def test_batches_and_operand_layouts(target):
    def products(a, b, shared):
        return (
            a @ b.mT,
            a.mT @ a,
            shared @ b.mT,
            a[:, 1::2, 8:40] @ b[:, :, :32].mT,
            (a @ b.mT).permute(2, 0, 1) * 2,
        )

    check(target, products, (randn(5, 70, 72), randn(5, 48, 72), randn(24, 72)))


def test_epilogue_reads_rows_columns_and_whole_tensors(target):
    def project(x, weight, by_row, by_column, residual):
        return (F.linear(x, weight) * by_row + by_column).tanh() + residual

    residual = randn(300, 136, dtype=torch.float32)
    check(target, project, (randn(300, 64), randn(136, 64) / 8, randn(300, 1), randn(136), residual))


@pytest.mark.parametrize("rows", [3, 333])
def test_gates_are_epilogues(hopper, rows):
    compiled = check(hopper, GatedMlps().half(), randn(rows, 72))
    assert kinds(compiled) == ["matmul"] * 3


@pytest.mark.parametrize(
    "tiling",
    [
        "1x64x48-half",
        "1x128x64",
        "2x64x256-cluster",
        "2x128x96",
        "3x64x160-cluster",
        "2x64x32-turns",
        "2x128x128-turns-cluster",
    ],
)
def test_each_kind_of_tiling(hopper, tiling, monkeypatch, capfd):
    monkeypatch.setenv("CASTIRON_MATMUL", f"{tiling},split1")
    monkeypatch.setenv("CASTIRON_DEBUG", "tiles")

    def project(x, weight, bias, residual):
        return F.linear(x, weight, bias).relu() + residual

    calls = [(randn(m, 328), randn(840, 328), randn(840), randn(m, 840)) for m in (9000, 3000, 4444)]
    rows = {0: Dim("rows", min=3000, max=9000)}
    check(hopper, project, *calls, dynamic_shapes=(rows, None, None, rows))
    assert f"={tiling}," in capfd.readouterr().err


def test_overlapping_tiles_add_to_an_input_once(hopper):
    def accumulate(total, x, weight):
        total += F.linear(x, weight)

    check(hopper, accumulate, (randn(5001, 1000), randn(5001, 64), randn(1000, 64)))


@pytest.mark.parametrize(("rows", "dtype"), [(1, torch.bfloat16), (13, torch.float16)])
def test_few_rows(hopper, rows, dtype):
    def products(x, weight, residual, a, b):
        return F.linear(x, weight) + residual, a @ b.mT

    shapes = [(rows, 4200), (2501, 4200), (rows, 2501), (5, rows, 40), (5, 37, 40)]
    check(hopper, products, tuple(randn(*shape, dtype=dtype) for shape in shapes))


def test_activations_keep_their_tails_and_special_values(hopper):
    def activations(x, weight):
        tail, tiny, wide = (F.linear(each, weight) for each in x)
        return F.gelu(tail), tiny.erf(), F.gelu(wide)

    def tangents(x, weight):
        tail, tiny, wide = (F.linear(each, weight) for each in x)
        return F.gelu(tail + 1, approximate="tanh"), tiny.tanh(), (wide / 1000).tanh()

    x = torch.stack([-3.5 - torch.rand(64, 64), torch.randn(64, 64) * 1e-6, torch.randn(64, 64) * 30])
    x[2, 0, 0] = torch.nan
    for function in (activations, tangents):
        check(hopper, function, (x.bfloat16(), torch.eye(64).bfloat16()))


def test_one_engine_from_one_row_to_thousands(target):
    calls = [randn(rows, 256) for rows in (40, 1, 64, 256, 257, 1000, 2049, 20000)]
    check(target, ResidualMlp(256, 1024).half(), *calls, dynamic_shapes=({0: Dim("rows")},))


def test_every_size_is_dynamic(target):
    rows, columns, depth = Dim("rows", max=999), Dim("columns", max=999), 8 * Dim("depth", max=99)
    calls = [(randn(m, k), randn(n, k)) for m, n, k in [(20, 30, 64), (1, 1, 16), (500, 999, 792)]]
    shapes = ({0: rows, 1: depth}, {0: columns, 1: depth})
    check(target, lambda a, b: a @ b.T, *calls, dynamic_shapes=shapes)


def test_packed_weights_compute_and_read_back(target):
    model = Projections().half()
    compiled = check(target, model, torch.randint(50, (3, 7)))
    for name, weight in model.state_dict().items():
        assert torch.equal(compiled.state_dict()[name].cpu(), weight), name


def test_long_float32_sums_keep_their_digits(target):
    calls = [randn(rows, 3000, dtype=torch.float32) for rows in (130, 1, 8)]
    check(target, nn.Linear(3000, 256), *calls, dynamic_shapes=({0: Dim("rows")},))


def test_integers_are_exact(cpu_target):
    a, b = torch.randint(-(2**30), 2**30, (2, 7, 19))
    check(cpu_target, lambda a, b: a @ b.T, (a, b))
