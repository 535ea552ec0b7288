"""Scatters, scans and sorts, in the forms and at the sizes that OpInfo's samples leave out."""

from __future__ import annotations

import pytest
import torch
from torch import Tensor
from torch.export import Dim

import castiron
from support import Target, check, runnable


def written(x: Tensor, subscript: object, values: Tensor | float) -> Tensor:
    copy = x.clone()
    copy[subscript] = values
    return copy


def test_subscripted_writes(target: Target) -> None:
    def model(x: Tensor, rows: Tensor, columns: Tensor, v: Tensor) -> dict[str, Tensor]:
        whole = slice(None)
        return {
            "one subscript": written(x, (whole, rows), v[:2, :1, None]),
            "adjacent": written(x, (whole, rows[:, None], columns), v[:2, :3, None]),
            "separated": written(x, (whole, rows, whole, columns[:2]), v[:2, None, :4]),
            "separated from the front": written(x, (rows % 2, whole, columns[:2]), v[:3]),
            "number": written(x, (..., columns), 7.0),
            "accumulated": x.index_put((rows * 0, rows * 0), v[:4], accumulate=True),
            "through a view": written(x.mT, (0, rows, columns[:2]), v[0, :4]),
        }

    check(
        target,
        model,
        (torch.randn(2, 3, 4, 5), torch.tensor([2, -3]), torch.tensor([3, 0, -2]), torch.randn(4, 5)),
    )


def test_masked_writes(target: Target) -> None:
    def model(x: Tensor, mask: Tensor, rows: Tensor) -> dict[str, Tensor]:
        return {
            "number": written(x, x > 0, 0.5),
            "one row for all": written(x, mask, rows[0]),
            "a row for each": written(x, mask, rows),
            "inner mask": written(x.permute(2, 0, 1), (slice(None), mask), rows.T),
            "accumulated": x.index_put((mask,), rows, accumulate=True),
            "masked_scatter": x.masked_scatter(mask[..., None], rows),
        }

    calls = [
        (torch.randn(2, 3, 4), torch.tensor(bits).bool(), torch.randn(sum(map(sum, bits)), 4))
        for bits in ([[1, 0, 1], [0, 1, 0]], [[0, 0, 0], [0, 0, 1]], [[1, 1, 1], [1, 1, 1]])
    ]
    check(target, model, *calls, dynamic_shapes=(None, None, {0: Dim.AUTO}))


@pytest.mark.parametrize("rows", [2, 4])
def test_a_mask_needs_a_value_for_each_true_element(cpu_target: Target, rows: int) -> None:
    call = (torch.zeros(5), torch.tensor([1, 0, 1, 1, 0]).bool(), torch.ones(rows))
    with pytest.raises(castiron.Error, match="out of range"):
        runnable(cpu_target, written, call)(*call)


def test_each_subscript_is_checked_against_its_own_axis(cpu_target: Target) -> None:
    call = (torch.zeros(3, 3), torch.tensor([0]), torch.tensor([3]))
    with pytest.raises(castiron.Error, match="out of range"):
        runnable(cpu_target, lambda x, rows, columns: written(x, (rows, columns), 1.0), call)(*call)


def with_ties_and_nans(rows: int, length: int) -> Tensor:
    x = torch.randint(-4, 5, (rows, length)).float()
    x[0, ::5] = torch.nan
    return x


def test_order_statistics_of_ties_and_nans(target: Target) -> None:
    def model(x: Tensor) -> dict[str, object]:
        ascending = x[1].sort().values
        return {
            "sort": tuple(x.sort(stable=True, descending=True)),
            "topk": x.topk(3).values,
            "top one": x.topk(1).values,
            "bottom one": x.topk(1, largest=False).values,
            "median": x.median(1).values,
            "nanmedian": x.nanmedian(1).values,
            "mode": (x > 2).float().mode().values,  # between equally common values, PyTorch's devices differ
            "cummax": tuple(x.cummax(1)),
            "cummin": tuple(x.cummin(0)),
            "searchsorted": torch.searchsorted(ascending, x),
            "bucketize": torch.bucketize(x, ascending, right=True),
        }

    calls = [with_ties_and_nans(3, length) for length in (12, 3, 700)]
    check(target, model, *calls, dynamic_shapes=({1: Dim("length", min=3, max=1000)},))
