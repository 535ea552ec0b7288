"""Views, and writes that must be seen through every alias."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn
from torch.export import Dim

import castiron
from support import Target, check, on_device, runnable

# Of a tensor of shape (2, 3, 4).
VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "view": lambda x: x.view(4, -1)[1],
    "view_as": lambda x: x.view_as(x.mT)[0],
    "reshape": lambda x: x.reshape(6, 4)[::2],
    "reshape that copies": lambda x: x.mT.reshape(-1)[:5],
    "reshape of a strided view": lambda x: x[..., :2].reshape(6, 2),
    "flatten": lambda x: x.flatten(1)[:, 5:],
    "unflatten": lambda x: x.unflatten(-1, (2, -1))[..., 1],
    "squeeze": lambda x: x[:1, 1:2].squeeze().unsqueeze(-1).squeeze((0, 1)),
    "permute": lambda x: x.permute(2, 0, -2)[1:, 0],
    "movedim": lambda x: x.movedim((0, 2), (1, 0))[1].movedim(0, -1).swapaxes(0, 1)[1:],
    "t": lambda x: x[0].t()[1:].T[:2],
    "expand that adds an axis": lambda x: x[0].expand(1, -1, 4),
    "slice": lambda x: x[-5:9, 1:, -3::2],
    "empty slice": lambda x: x[:, 2:1],
    "select": lambda x: x[-1, :, 2],
    "narrow": lambda x: x.narrow(2, -3, 2),
    "split": lambda x: x.split(2, dim=1)[1].split([1, 3], dim=-1)[1],
    "chunk": lambda x: x.chunk(3, dim=2)[1],
    "unbind": lambda x: x.unbind(1)[2],
    "contiguous that copies": lambda x: x.mT.contiguous(),
    "contiguous that aliases": lambda x: x[1].contiguous(),
    "to that aliases": lambda x: x.to(x.dtype).detach()[0],
    "to that copies": lambda x: x.to(x.dtype, copy=True),
    "clone": lambda x: x.clone(),
    "dropout": lambda x: F.dropout(x, training=False)[1],
    "in-place views": lambda x: x[1].unsqueeze_(0).transpose_(1, 2).squeeze_(0)[1:],
}


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)


def test_reading_and_writing_through_each_view(target: Target) -> None:
    def model(x: Tensor) -> dict[str, Any]:
        results = {}
        for name, view_of in VIEWS.items():
            base = x.clone()
            view = view_of(base)
            base.add_(100)
            view.neg_()
            results[name] = (view, base)
        return results

    check(target, model, torch.arange(24).reshape(2, 3, 4))


def test_overlapping_views_see_each_other_and_earlier_reads_do_not(target: Target) -> None:
    def model(x: Tensor) -> tuple[Tensor, ...]:
        y = x * 2
        row, column, stretched = y[1], y[:, 2], y[:, :1].expand(-1, 5)
        before = row + 1
        column.zero_()
        between = row + 1
        row.fill_(7)
        y[2:] = y[:2].flip(0)
        return before, between, column, stretched, y

    check(target, model, randn(4, 4))


def test_in_place_operators(target: Target) -> None:
    def model(x: Tensor, n: Tensor) -> dict[str, Tensor]:
        bits = n.clone()
        bits &= 6
        bits |= n[0]
        bits //= 2
        return {
            "arithmetic": x.clone().add_(x[0], alpha=2).mul_(3).sub_(1).div_(x.abs() + 1),
            "pow": x.clone().pow_(2).pow_(x[0]),
            "activations": F.silu(x.clone().relu_().sigmoid_(), inplace=True),
            "dropout": F.dropout(x.clone(), training=False, inplace=True),
            "selection": x.clone().clamp_(max=0.5).masked_fill_(x < -1, 9).tril_(),
            "comparison keeps the dtype": x.clone().gt_(0),
            "a wider operand keeps the dtype": x.half().add_(x),
            "copy broadcasts and casts": x.clone().copy_(n),
            "bits": bits,
        }

    check(target, model, (randn(3, 4), torch.tensor([1, 7, -5, 12])))


def test_writes_to_inputs(target: Target) -> None:
    def model(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        old = x.clone()
        x[:, 1:] = y[:, :-1]
        y.copy_(old.flip(1))
        return x, old

    check(target, model, (randn(3, 4), randn(3, 4)), (randn(4, 3).T, randn(3, 8)[:, ::2]))


class Counter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.zeros(2, 4))
        self.unread = nn.Buffer(torch.zeros(1, 2))
        self.step = nn.Buffer(torch.ones(4))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        previous = self.total * 2
        self.unread[0, 1] = x.sum()
        x[0].neg_()
        return self.total.add_(x * self.step), previous


def test_writes_to_buffers(target: Target) -> None:
    check(target, Counter(), randn(2, 4), randn(2, 4), randn(2, 4))


def test_a_functionalized_program_still_writes(cpu_target: Target) -> None:
    eager = Counter()
    program = torch.export.export(Counter(), (randn(2, 4),)).run_decompositions()
    compiled = castiron.compile(program, strict=True, target=cpu_target.compile_target)
    for _ in range(2):
        theirs = randn(2, 4)
        ours = theirs.clone()
        torch.testing.assert_close((compiled(ours), ours), (eager(theirs), theirs))
        torch.testing.assert_close(dict(compiled.state_dict()), dict(eager.state_dict()))


def test_a_no_grad_region_shares_its_tensors(target: Target) -> None:
    def model(x: Tensor) -> tuple[Tensor, ...]:
        y = x + 1
        with torch.no_grad():
            row = y[0].mul_(2)
            total = row.sum()
        row.add_(5)
        return y, total

    with torch.enable_grad():
        check(target, model, randn(2, 3))


def test_strides_are_fixed_where_they_decide_what_a_write_reaches(target: Target) -> None:
    def model(x: Tensor) -> Tensor:
        return x.reshape(-1).add_(1)

    contiguous, transposed = randn(3, 4), randn(4, 3).T
    for example, other in [(contiguous, transposed), (transposed, contiguous)]:
        compiled = check(target, model, example)
        if target.can_run:
            with pytest.raises(castiron.Error, match="strides"):
                compiled(*on_device(other, target.device).args)


def test_strides_stay_free_where_no_write_can_tell(target: Target) -> None:
    def model(x: Tensor) -> Tensor:
        x.add_(1)
        return x.reshape(-1) * 2

    check(target, model, randn(3, 4), randn(4, 3).T)


def test_a_size_of_one_is_refused_where_it_would_turn_a_copy_into_a_view(cpu_target: Target) -> None:
    def model(x: Tensor) -> tuple[Tensor, ...]:
        y = x + 1
        return y.T.contiguous().zero_(), y

    compiled = runnable(cpu_target, model, randn(3, 4), dynamic_shapes=({0: Dim("rows")},))
    compiled(randn(2, 4))
    with pytest.raises(castiron.Error, match="!= 1"):
        compiled(randn(1, 4))
