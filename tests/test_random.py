"""Random ops have PyTorch's distributions, and follow its seed."""

from __future__ import annotations

import math
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch._higher_order_ops import map as map_rows
from torch.export import Dim

import castiron
from support import Target, assert_same_bits, runnable

SAMPLES = 40_000


def draws(x: Tensor) -> dict[str, Tensor]:
    """`x` is all ones."""
    shape, device = x.shape, x.device
    weights = torch.tensor([0.5, 0.0, 3.0, 1.5, 1.0], device=device)
    return {
        "rand": torch.rand(shape, device=device),
        "rand again": torch.rand(shape, device=device),
        "rand_like half": torch.rand_like(x, dtype=torch.float16),
        "randn": torch.randn(shape, device=device),
        "randn_like double": torch.randn_like(x, dtype=torch.float64),
        "randint": torch.randint(-3, 11, shape, device=device),
        "randint_like": torch.randint_like(x, 5),
        "random_": torch.empty_like(x, dtype=torch.uint8).random_(),
        "uniform_": x.clone().uniform_(-2, 5),
        "normal_": x.clone().normal_(3, 0.5),
        "normal of tensors": torch.normal(x * 2, x * 3),
        "log_normal_": x.clone().log_normal_(0.5, 0.25),
        "exponential_": x.clone().exponential_(2),
        "cauchy_": x.clone().cauchy_(1, 2),
        "geometric_": x.clone().geometric_(0.3),
        "bernoulli": torch.bernoulli(x * 0.2),
        "bernoulli_": x.clone().bernoulli_(0.7),
        "dropout": F.dropout(x, 0.25),
        "dropout in place": F.dropout(x * 2, 0.5, inplace=True),
        "dropout1d": F.dropout1d(x.view(-1, 1, 1).expand(-1, 1, 2), 0.25).sum((1, 2)),
        "alpha_dropout": F.alpha_dropout(x, 0.25, training=True).round(decimals=3),
        "one of each row": torch.multinomial(x[:, None] * weights, 1)[:, 0],
        "with replacement": torch.multinomial(weights, SAMPLES, replacement=True),
        "without replacement": torch.multinomial(x[:, None] * weights, 3)[:, 2],
    }


def distance_between(a: Tensor, b: Tensor) -> float:
    """The two-sample Kolmogorov-Smirnov statistic."""
    a, b = (each.double().cpu().sort().values for each in (a, b))
    points = torch.cat([a, b])
    below_a, below_b = (torch.searchsorted(each, points, right=True) / len(each) for each in (a, b))
    return (below_a - below_b).abs().max().item()


def test_distributions(target: Target) -> None:
    x = torch.ones(SAMPLES, device=target.device)
    ours, theirs = runnable(target, draws, x)(x), draws(x)
    limit = 2.7 * math.sqrt(
        2 / SAMPLES
    )  # two samples of one distribution are further apart once in a million
    for name, expected in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (expected.dtype, expected.shape), name
        assert distance_between(ours[name], expected) < limit, name

    assert ours["rand_like half"].max() < 1
    uniform = ours["rand"]
    correlations = torch.stack([uniform, uniform.roll(1), ours["rand again"], ours["randn"]]).corrcoef()
    assert correlations.fill_diagonal_(0).abs().max() < 5 / math.sqrt(SAMPLES)


def test_draws_follow_the_seed(target: Target) -> None:
    def forward(x: Tensor) -> Any:
        noise = torch.randn_like(x)
        return noise, noise * 1, torch.randperm(x.shape[0], device=x.device), map_rows(torch.rand_like, x)

    x = torch.zeros(50, 4, device=target.device)
    compiled = runnable(target, forward, x[:5], dynamic_shapes=({0: Dim("rows")},))
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert_same_bits((compiled(x), compiled(x)), (first, second))
    assert not any(map(torch.equal, first, second))

    noise, same_noise, permutation, by_step = first
    assert torch.equal(noise, same_noise)
    assert permutation.sort().values.tolist() == list(range(50)) != permutation.tolist()
    assert len(by_step.unique(dim=0)) == 50


def test_a_replayed_graph_draws_anew(gpu_target: Target) -> None:
    compiled = runnable(gpu_target, lambda x: x + torch.rand_like(x), torch.zeros(64))
    x = torch.zeros(64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = compiled(x)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert not torch.equal(first, y)


def test_weights_that_are_no_distribution_are_an_error(cpu_target: Target) -> None:
    compiled = runnable(cpu_target, lambda weights: weights.multinomial(1), torch.ones(3))
    for weights in ([0.0, 0, 0], [1.0, -1, 2], [1.0, math.nan, 2]):
        with pytest.raises(castiron.Error, match="multinomial"):
            compiled(torch.tensor(weights))
