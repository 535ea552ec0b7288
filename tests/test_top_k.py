"""castiron.ops.indexer_top_k, its companions, and torch.topk on the same kernel."""

import pytest
import torch

import sparse_references as plain
from castiron import ops
from operator_support import call, int32
from support import assert_same_bits, check, kinds


def judge_top_k(target, values, lengths, k, **options):
    arguments = values, int32(lengths), k
    assert_same_bits(
        call(target, ops.indexer_top_k, *arguments, **options), plain.indexer_top_k(*arguments, **options)
    )


def awkward_rows(columns):
    normal = torch.randn(columns)
    mostly_hidden = normal.masked_fill(torch.rand(columns) > 300 / columns, -torch.inf)
    # The greatest all lie between the places that a sample takes.
    clustered = normal.index_add(0, torch.arange(40, 60), torch.full((20,), 50.0)).sort().values.roll(777)
    return torch.stack(
        [
            normal,
            normal.sort().values,
            normal.sort(descending=True).values,
            clustered,
            mostly_hidden,  # the cut is -inf
            normal - 1e6,  # and below float16's range
            normal * 1e-6 + 1,  # the keys share most of their bits
            normal.round(),
            normal.clamp(max=0) * 0,  # both zeros
            torch.ones(columns),
            normal.masked_fill(normal > 2, torch.inf),
            normal * 1e-41,
        ]
    )


@pytest.mark.parametrize(
    ("k", "dtype", "tie_break"), [(705, torch.float32, 0), (2048, torch.bfloat16, 2), (1, torch.float16, 1)]
)
def test_awkward_values(target, k, dtype, tie_break):
    for columns in (3001, 40000):
        rows = awkward_rows(columns).to(dtype)
        judge_top_k(target, rows, [columns] * len(rows), k, tie_break=tie_break)


def test_short_empty_and_long_rows(target):
    lengths = [0, 1, 704, 705, 706, 4097, 8191, 262144, 262209]
    judge_top_k(target, torch.randn(len(lengths), 262209), lengths, 705)
    judge_top_k(target, torch.randn(2, 100), [100, 7], 705)


def test_staggered_rows(target):
    judge_top_k(target, torch.randn(12, 500), [500, 1, 0, 66], 64, next_n=3)


@pytest.mark.parametrize("k", [512, 2048, 9000])
def test_many_rows_on_a_gpu(gpu_target, k):
    rows = torch.cat([awkward_rows(33333), torch.randn(200, 33333)])
    judge_top_k(gpu_target, rows, [33333] * 12 + torch.randint(33334, (200,)).tolist(), k)


def test_companions():
    indices = int32([[3, -1, 0, -1], [-1, -1, -1, -1], [-1, 2, 2, 1]])
    moved = ops.global_indices(indices, int32([[0], [10], [20]]))
    compact, lengths = ops.compactify(moved)
    assert compact.tolist() == [[3, 0, -1, -1], [-1, -1, -1, -1], [22, 22, 21, -1]]
    assert lengths.tolist() == [2, 0, 3]


def test_torch_topk_selects_before_it_sorts(default_target):
    x = torch.randn(3, 5000, 2)
    x[1, 17, 0] = torch.nan
    compiled = check(default_target, lambda x: x.topk(50, dim=1), x)
    assert "top_k" in kinds(compiled)
