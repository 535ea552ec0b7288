"""permute and combine."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from torch import Tensor

from castiron import ops
from operator_support import call, judge, randn
from support import Target

EXPERTS = 7


def plain_permute(x: Tensor, expert_ids: Tensor, num_experts: int, probs: Tensor) -> ops.Permuted:
    keys = torch.where((expert_ids < 0) | (expert_ids >= num_experts), num_experts, expert_ids).flatten()
    order = keys.argsort(stable=True)
    split_sizes = keys.bincount(minlength=num_experts + 1)[:-1]
    rows = order.argsort().view(expert_ids.shape)
    return ops.Permuted(x[order // expert_ids.shape[1]], split_sizes, probs.flatten()[order], rows)


@pytest.mark.parametrize("tokens", [1, 43, 3000])
def test_sorts_stably_with_dropped_choices_last(default_target: Target, tokens: int) -> None:
    arguments = randn(tokens, 24), torch.randint(-1, EXPERTS + 2, (tokens, 3)), EXPERTS, torch.rand(tokens, 3)

    def permute(*given: Any) -> list[Tensor]:
        return list(ops.permute(*given))

    x, ids, _, probs = arguments
    actual = call(default_target, permute, x, ids, EXPERTS, probs)
    assert all(map(torch.equal, actual, plain_permute(*arguments)))


@pytest.mark.parametrize("tokens", [0, 500])
def test_gradients(default_target: Target, tokens: int) -> None:
    def round_trip(permute: Any, combine: Any) -> Any:
        def run(x: Tensor, ids: Tensor, probs: Tensor) -> Tensor:
            copies, _, weights, rows = permute(x, ids, EXPERTS, probs)
            return combine((copies * weights[:, None]).to(x.dtype), rows)

        return run

    ours, theirs = (
        round_trip(ops.permute, ops.combine),
        round_trip(plain_permute, lambda y, rows: y[rows].sum(1)),
    )
    ids, probs = torch.randint(EXPERTS, (tokens, 3)), randn(tokens, 3, dtype=torch.float32)
    judge(default_target, ours, theirs, randn(tokens, 24), ids, probs)
