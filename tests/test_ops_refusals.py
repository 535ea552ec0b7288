"""What the importer cannot compile, it refuses by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

import castiron
from support import Target, as_module, build


def write_to_expanded(x: Tensor) -> Tensor:
    x.expand(2, 4, 4)[0].add_(1)
    return x


REFUSED: dict[str, Callable[[Tensor], Any]] = {
    "complex32": lambda x: x.to(torch.complex32),
    "singular values": lambda x: torch.linalg.norm(x, 2),
    "expanded tensor": write_to_expanded,
    "shape of an input": lambda x: x.t_(),
    "mixes devices": lambda x: (x + 1, x.to("meta")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal_names_its_cause(cpu_target: Target, message: str) -> None:
    with pytest.raises(castiron.Error, match=message):
        castiron.compile(
            as_module(REFUSED[message]), (torch.ones(4, 4),), strict=True, target=cpu_target.compile_target
        )


def test_all_unknown_operators_are_listed_with_their_source_lines(cpu_target: Target) -> None:
    def forward(x: Tensor) -> Tensor:  # export keeps only the frames of functions with this name
        y = torch.special.airy_ai(x)
        return torch.special.bessel_j0(y) + torch.special.airy_ai(y)

    with pytest.raises(castiron.Error) as raised:
        build(cpu_target, forward, torch.ones(3))
    message = str(raised.value)
    assert message.count("aten.special_airy_ai.default") == 1
    assert "aten.special_bessel_j0.default" in message
    assert "y = torch.special.airy_ai(x)" in message


def test_a_refused_argument_is_reported_with_its_operator_and_source_line(cpu_target: Target) -> None:
    def forward(x: Tensor) -> Tensor:
        return torch.linalg.norm(x, 2)

    with pytest.raises(
        castiron.Error, match=r"(?s)aten\.linalg_norm\.default.*test_ops_refusals\.py.*linalg\.norm"
    ):
        build(cpu_target, forward, torch.ones(3, 3))


def test_a_result_that_differs_from_the_record_is_refused(cpu_target: Target) -> None:
    program = torch.export.export(as_module(lambda x: x / 2), (torch.ones(3),))
    (division,) = program.graph.find_nodes(op="call_function", target=torch.ops.aten.div.Tensor)
    division.meta["val"] = division.meta["val"].double()
    with pytest.raises(castiron.Error, match=r"float32\[3\], but the export recorded float64\[3\]"):
        castiron.compile(program, strict=True, target=cpu_target.compile_target)
