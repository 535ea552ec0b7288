"""Draws programs of views, writes, broadcasts, mixed dtypes and reductions.

A line is kept only if eager computes it without rounding. So any order of summation and any width of
intermediate must give the same numbers, and a comparison or a sort cannot amplify a harmless error. Ops that
round come only at the very end.
"""

from __future__ import annotations

import random
import re
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

# x, y and z are tensors; d and e axes of x; k a small size; n a number; t a dtype, and f a float one.
VIEWS = [
    "{x}.transpose({d}, {e})",
    "{x}.movedim({d}, {e})",
    "{x}.unsqueeze({d})",
    "{x}.select({d}, {k} - 2)",
    "{x}.narrow({d}, 1, {x}.shape[{d}] - 1)",
    "{x}.narrow({d}, 0, {k})",
    "{x}[..., ::{k}]",
    "{x}[{k}:]",
    "{x}[:, -{k}:]",
    "{x}.flatten({d})",
    "{x}.unflatten({d}, ({k}, -1))",
    "{x}.reshape(-1, {x}.shape[{d}])",
    "{x}.chunk(2, {d})[1]",
    "{x}.diagonal({k} - 2, {d}, {e})",
    "{x}.unsqueeze({d}).expand_as({y})",
    "{x}.contiguous()",
    "{x}.to({t})",
]
WRITES = [
    "{x}.add_({y})",
    "{x}.mul_({n})",
    "{x}.copy_({y})",
    "{x}.fill_({n})",
    "{x}.neg_()",
    "{x}.clamp_(min={n})",
    "{x}.masked_fill_({y} > 0, {n})",
    "{x}.narrow({d}, 1, 1).copy_({y}.amax({d}, keepdim=True))",
    "{x}.select({d}, -1).sub_({x}.select({d}, 0).clone())",
    "{x}.scatter_({d}, {y}.long() % {x}.shape[{d}], {y}.to({x}.dtype))",
    "{x}.scatter_add_({d}, {y}.long() % {x}.shape[{d}], {y}.to({x}.dtype))",
    "{x}.index_copy_({d}, picks % {x}.shape[{d}], {y}.index_select({d}, picks % {y}.shape[{d}]))",
    "{x}.index_add_({d}, picks % {x}.shape[{d}], {y}.index_select({d}, picks % {y}.shape[{d}]))",
    "{x}.index_fill_({d}, picks % {x}.shape[{d}], {n})",
    "{x}.index_put_((picks % {x}.shape[0],), {y}[0], accumulate=True)",
]
COMPUTATIONS = [
    "{x} + {y}",
    "{x} - {y}",
    "{x} * {y}",
    "{x} * {n}",
    "{n} - {x}",
    "{x} // {k}",
    "{x} % {k}",
    "{x} + {x}.shape[{d}]",
    "{x} < {y}",
    "{x} == {y}",
    "{x}.abs()",
    "{x}.relu()",
    "{x}.floor()",
    "{x}.clone()",
    "torch.maximum({x}, {y})",
    "torch.where({x} > 0, {y}, {z})",
    "torch.zeros_like({x})",
    "torch.arange({x}.shape[{d}], device={x}.device)",
    "torch.cat([{x}, {y}], {d})",
    "torch.stack([{x}, {y}, {x}, {y}, {x}], {d})",
    "torch.nn.functional.pad({x}, ({k}, {k} - 2), value={n})",
    "{x}.flip({d})",
    "{x}.roll({k}, {d})",
    "{x}.tril({k} - 2)",
    "{x}.repeat_interleave({k}, {d})",
    "{x}.unfold({d}, {k}, 1).amax(-1)",
    "{x}.index_select({d}, picks % {x}.shape[{d}])",
    "{x}.gather({d}, {y}.long() % {x}.shape[{d}])",
    "{x}.to({f}) @ {y}.to({f}).transpose(-1, -2)",
    "{x}.to({f}) @ {y}.to({f})",
    "{x}.sum({d})",
    "{x}.sum(({d}, {e}), keepdim=True)",
    "{x}.sum()",
    "{x} - {x}.amax({d}, keepdim=True)",
    "{x}.amin({d})",
    "{x}.any({d})",
    "{x}.argmax({d})",
    "{x}.cumsum({d})",
    "{x}.cummax({d}).values",
    "{x}.sort(dim={d}, stable=True).indices",
    "{x}.topk({k}, {d}).values",
]
ROUNDING_OPS = [
    "{x}.softmax({d})",
    "{x}.mean({d})",
    "{x}.tanh()",
    "{x} / 3",
    "{x}.logsumexp({d})",
]

FLOATS = ["float32", "float32", "float16", "bfloat16", "float64"]
DTYPES = [*FLOATS, "int16", "int32", "int64", "bool"]
SIZES = [1, 2, 3, 4, 4, 5, 8, 16, 33, 64]

# Sums of such numbers are exact in float32. Beyond this many elements, eager scatters in no fixed order.
LARGEST_NUMBER = 1024
FINEST_STEP = 0.25
MOST_ELEMENTS = 30000


@dataclass
class Program:
    lines: list[str]  # the expression for each of v0, v1, ...
    exact_results: list[str]
    rounded_results: list[str]
    state: Tensor
    calls: list[dict[str, Tensor]]  # the first is the example
    dynamic_axes: dict[str, list[int]]

    @property
    def source(self) -> str:
        body = [f"v{number} = {line}" for number, line in enumerate(self.lines)]
        results = f"return [{', '.join(self.exact_results)}], [{', '.join(self.rounded_results)}]"
        head = f"def forward(self, {', '.join(self.calls[0])}):"
        return "\n    ".join([head, "state = self.state", *body, results])

    def module(self) -> nn.Module:
        scope = {"torch": torch}
        exec(self.source, scope)
        module = type("RandomProgram", (nn.Module,), {"forward": scope["forward"]})()
        module.register_buffer("state", self.state.clone())
        return module


@cache
def compiled_line(line: str):
    return compile(line, "<line>", "eval")


def run_line(line: str, values: dict[str, Tensor]) -> Tensor:
    return eval(compiled_line(line), {"torch": torch}, values)


def run_exactly(line: str, values: dict[str, Tensor]) -> Tensor:
    """Raises ValueError if the result is rounded, or might make a later one so."""
    operands = {name: values[name] for name in compiled_line(line).co_names if name in values}
    wide = {name: x.double().clone() if x.is_floating_point() else x.clone() for name, x in operands.items()}
    exact = run_line(re.sub(r"torch\.b?float\d+", "torch.float64", line), wide).double()
    result = run_line(line, values)
    is_simple = (exact.abs() <= LARGEST_NUMBER) & (exact % FINEST_STEP == 0)
    if not (result.numel() <= MOST_ELEMENTS and is_simple.all() and torch.equal(result.double(), exact)):
        raise ValueError("not exact")
    return result


class Drawer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.program = self.draw_inputs()
        self.values = self.replay()

    def tensor(self, shape: list[int], dtype: str, order: list[int]) -> Tensor:
        numbers = torch.randint(-4, 5, [shape[axis] for axis in order], generator=self.generator)
        numbers = numbers > 0 if dtype == "bool" else numbers.to(getattr(torch, dtype))
        return numbers.permute([order.index(axis) for axis in range(len(shape))])

    def draw_inputs(self) -> Program:
        """Inputs share most of a shape and often a dtype, so that they can be combined."""
        choose = self.random.choice
        shape = [MOST_ELEMENTS]
        while torch.Size(shape).numel() > MOST_ELEMENTS // 2:
            shape = [choose(SIZES) for _ in range(choose([1, 2, 2, 3, 3, 4]))]
        varying = [axis for axis, size in enumerate(shape) if size > 1 and self.random.random() < 0.25]
        other_shape = [size + choose([1, 3, size]) * (axis in varying) for axis, size in enumerate(shape)]
        dtypes = [choose(DTYPES), *[choose(FLOATS)] * 3]

        picks = torch.randint(100, (choose([1, 2, 5, 40]),), generator=self.generator)
        calls = [{"picks": picks}, {"picks": picks.flip(0) + 1}]
        dynamic_axes = {"picks": []}
        for name in "abc":
            first_axis = 0 if name == "a" else choose([0, 0, 1, len(shape)])
            axes = range(first_axis, len(shape))
            stretched = [axis for axis in axes if name != "a" and self.random.random() < 0.2]
            order = self.random.sample(range(len(axes)), len(axes)) if name == "c" else list(range(len(axes)))
            dtype = choose(dtypes)
            for call, sizes in zip(calls, [shape, other_shape], strict=True):
                call[name] = self.tensor(
                    [1 if axis in stretched else sizes[axis] for axis in axes], dtype, order
                )
            dynamic_axes[name] = [axis - first_axis for axis in axes if axis in set(varying) - set(stretched)]
        state_shape = [2, *shape] if self.random.random() < 0.5 else shape
        state = self.tensor(state_shape, choose(dtypes), list(range(len(state_shape))))
        return Program([], [], [], state, calls, dynamic_axes)

    def replay(self) -> dict[str, Tensor]:
        """Makes every call afresh, and returns the last one's values."""
        state = self.program.state.clone()
        ranks = set()
        for call in self.program.calls:
            values = {"state": state} | {name: tensor.clone() for name, tensor in call.items()}
            for number, line in enumerate(self.program.lines):
                values[f"v{number}"] = run_exactly(line, values)
            ranks.add(tuple(value.dim() for value in values.values()))
        if len(ranks) > 1:
            raise ValueError("a rank depends on the sizes")
        del values["picks"]
        return values

    def fill_in(self, template: str) -> str:
        choose = self.random.choice
        names = list(self.values)
        x, y, z = (choose(names[-3:] if self.random.random() < 0.5 else names) for _ in range(3))
        target = self.values[x]
        if template in WRITES:
            if 0 in target.stride():
                raise ValueError("elements of the target share memory")
            if self.values[y].untyped_storage().data_ptr() == target.untyped_storage().data_ptr():
                y += ".clone()"  # otherwise eager's result depends on the order of its loops
        d, e = (self.random.randrange(-1, max(target.dim(), 1)) for _ in range(2))
        k, n = choose([1, 2, 3]), choose([-2, 0, 1, 3, 0.5])
        t, f = f"torch.{choose(DTYPES)}", f"torch.{choose(FLOATS)}"
        return template.format(x=x, y=y, z=z, d=d, e=e, k=k, n=n, t=t, f=f)

    def add_line(self) -> None:
        templates = self.random.choice([VIEWS, WRITES, COMPUTATIONS, COMPUTATIONS])
        lines = self.program.lines
        try:
            line = self.fill_in(self.random.choice(templates))
            run_exactly(line, {name: x.clone() for name, x in (self.values | self.program.calls[1]).items()})
            self.program.lines = [*lines, line]
            self.values = self.replay()
        except (ValueError, RuntimeError, IndexError, TypeError, ZeroDivisionError):
            self.program.lines = lines

    def draw(self) -> Program:
        length = self.random.randint(3, 14)
        while len(self.program.lines) < length:
            self.add_line()
        self.program.exact_results = [f"v{length - 1}", *self.random.sample(list(self.values), 3)]
        rounded = self.fill_in(self.random.choice(ROUNDING_OPS))
        operand = self.values[compiled_line(rounded).co_names[0]]
        if operand.is_floating_point() and operand.numel() > 0:
            self.program.rounded_results = [rounded]
        return self.program


def draw_program(seed: int) -> Program:
    return Drawer(seed).draw()
