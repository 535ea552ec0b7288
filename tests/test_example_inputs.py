"""Example inputs that would mislead torch.export."""

from __future__ import annotations

import pytest
import torch
from torch import Tensor, nn

import castiron
from support import Target


class Difference(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("offset", torch.full((3,), 100.0))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a - 2 * b + self.offset


def test_one_tensor_as_the_example_of_two_things(cpu_target: Target) -> None:
    model, x = Difference(), torch.ones(3)
    for examples in [(x, x), (x, model.offset)]:
        assert castiron.compile(model, examples)(x, x * 5).tolist() == [91, 91, 91]


def test_an_input_named_as_a_builtin_beside_a_decomposition(cpu_target: Target) -> None:
    class Model(nn.Module):
        def forward(self, input: Tensor) -> Tensor:
            return torch.special.spherical_bessel_j0(input).max()

    x = torch.linspace(1, 2, 4)
    with pytest.warns(castiron.FallbackWarning):
        fast = castiron.compile(Model(), (x,))
    torch.testing.assert_close(fast(x), Model()(x))
