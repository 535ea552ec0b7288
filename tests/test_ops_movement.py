"""Operators that move elements: joining, repeating, padding and indexing."""

from __future__ import annotations

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

import castiron
from support import Target, check, runnable


def numbered(*shape: int) -> Tensor:
    return torch.arange(1.0, 1 + torch.Size(shape).numel()).reshape(shape)


def test_rearrangements(target: Target) -> None:
    def model(x: Tensor) -> dict[str, Tensor]:
        return {
            "cat": torch.cat([x, -x[:, :1], x[:, :0]], dim=-2),
            "cat with a legacy empty tensor": torch.cat([x.new_zeros(0), x], dim=2),
            "stack": torch.stack([x, 2 * x], dim=-1),
            "repeat": x.repeat(2, 1, 2, 3),
            "tile": x.tile(2),
            "repeat_interleave": x.repeat_interleave(2, dim=1),
            "repeat_interleave flat": x.repeat_interleave(3),
            "flip": x.flip(0, -1),
            "roll": x.roll((1, -5), (1, 2)),
            "roll flat": x.roll(7),
            "tril": x.tril(),
            "tril below": x.tril(-1),
            "triu above": x.triu(2),
            "pad": F.pad(x, (1, 2, 0, 1), value=-1.5),
            "pad that crops": F.pad(x, (-1, 2, 1, -2)),
            "slice_scatter": x.slice_scatter(-x[:, :, :2], dim=2, start=1, step=2),
            "select_scatter": x.select_scatter(-x[:, 0], dim=1, index=-1),
        }

    check(target, model, numbered(2, 3, 4))


def test_indexing(target: Target) -> None:
    def model(x: Tensor, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
        positive = columns.abs()
        return {
            "one index": x[rows],
            "inner index": x[:, :, columns],
            "adjacent indices": x[:, rows, columns],
            "separated indices": x[:, rows, :, columns],
            "int32 index": x[columns.int()],
            "literal index": x[..., [0, -1]],
            "2-d index": x[:, columns[1:2].reshape(1, 1)],
            "embedding": F.embedding(rows.abs() * positive % 3, x[0, 0], padding_idx=0),
            "index_select": x.index_select(-2, positive),
            "index_select of 0-d": x.index_select(1, positive[1]),
            "gather": x[0, 0].gather(1, rows.abs() * positive % 5),
            "gather on fewer columns": x[0, 0].gather(0, positive[None]),
        }

    check(target, model, (numbered(3, 4, 3, 5), torch.tensor([[2], [-3]]), torch.tensor([0, -1, 2])))


def test_empty_and_zero_dim_tensors(target: Target) -> None:
    def model(empty: Tensor, scalar: Tensor) -> dict[str, Tensor]:
        return {
            "select": empty.select(0, 0),
            "reshape": empty.reshape(-1, 20),
            "cat": torch.cat([empty, scalar.expand(1, 20, 1, 3)], dim=2),
            "gather": scalar.gather(0, empty.long()),
            "sum of nothing": empty.sum(2),
            "product of nothing": empty.prod(),
            "mean of nothing": empty.mean(),
            "variance of nothing": empty.var(correction=-1),
            "matmul over nothing": empty.mT @ empty,
            "flatten": scalar.flatten(),
            "transpose": scalar.transpose(0, -1),
            "squeeze": scalar.squeeze(0),
            "flip": scalar.flip(0),
            "sum": scalar.sum(0, keepdim=True),
            "softmax": scalar.softmax(0),
            "argmax": scalar.argmax(),
        }

    check(target, model, (torch.zeros(1, 20, 0, 3), torch.tensor(2.5)))


def test_only_subscripts_wrap_negative_indices(cpu_target: Target) -> None:
    def model(
        x: Tensor, subscript: Tensor, row: Tensor, selected: Tensor, gathered: Tensor
    ) -> tuple[Tensor, ...]:
        return x[subscript], F.embedding(row, x), x.index_select(0, selected), x.gather(0, gathered[None])

    def indices(*values: int) -> list[Tensor]:
        return [torch.tensor([value]) for value in values]

    x = numbered(3, 2)
    compiled = runnable(cpu_target, model, (x, *indices(0, 0, 0, 0)))
    compiled(x, *indices(-3, 2, 2, 2))
    for out_of_range in [(-4, 0, 0, 0), (3, 0, 0, 0), (0, -1, 0, 0), (0, 0, -1, 0), (0, 0, 0, -1)]:
        with pytest.raises(castiron.Error, match="out of range"):
            compiled(x, *indices(*out_of_range))
