"""Matmuls and norms compute only the rows that are read."""

import torch
from torch import nn
from torch.export import Dim

from support import build, check


class Tail(nn.Module):
    """The end of an encoder's layer, of whose result `pick` takes what it wants."""

    def __init__(self, pick):
        super().__init__()
        self.project, self.up, self.down = nn.Linear(64, 64), nn.Linear(64, 96), nn.Linear(96, 64)
        self.norm = nn.LayerNorm(64)
        self.pick = pick

    def forward(self, x):
        x = self.norm(x + self.project(x))
        return self.pick(x + self.down(self.up(x).relu()))


class Tails(nn.ModuleList):
    def forward(self, x):
        return [tail(x) for tail in self]


def test_any_part_is_right(default_target):
    picks = [
        lambda y: y[:, -1],
        lambda y: y[-1, ::3].sum(-1),
        lambda y: y[:, 0, 5],
        lambda y: y[0, :, 8:24].T,
        lambda y: (y[:, 0], y[:, -1]),
    ]
    calls = [torch.randn(3, tokens, 64) for tokens in (40, 7)]
    check(default_target, Tails(map(Tail, picks)), *calls, dynamic_shapes=({1: Dim.DYNAMIC},))


def test_the_last_token_costs_what_one_token_does(hopper):
    def shared_memory_of_steps(tokens):
        model = Tail(lambda y: y[:, -1]).half()
        report = build(hopper, model, torch.randn(2, tokens, 64).half()).report()
        return [report.kernels[step.kernel].shared_bytes for step in report.plans[0].steps]

    assert shared_memory_of_steps(4096) == shared_memory_of_steps(1)
