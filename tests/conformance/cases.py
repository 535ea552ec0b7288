"""The calls that are made of one operator: a seeded draw from its OpInfo's samples."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils import _pytree as pytree

DTYPES = (
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.float64,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.bool,
)

Form = Literal["functional", "in place", "out", "decomposed"]


@dataclass(frozen=True)
class Draw:
    """How many samples to take of each operator, at most."""

    static: int
    dynamic: int
    other_dtypes: int  # spread over the dtypes but the first that the operator has
    other_forms: int  # each of in place, out=, and decomposed to core ATen
    seed: int = 0
    only_dtype: torch.dtype | None = None


DRAWS = {
    "slice": Draw(static=2, dynamic=1, other_dtypes=1, other_forms=0),
    "standard": Draw(static=20, dynamic=6, other_dtypes=5, other_forms=1),
    "all": Draw(static=10_000, dynamic=10_000, other_dtypes=100_000, other_forms=10_000),
}


@dataclass(eq=False)
class Case:
    """One call. Its tensors become inputs of the compiled program, and all else is a constant."""

    op: OpInfo
    sample: SampleInput
    dtype: torch.dtype
    form: Form = "functional"
    dynamic: bool = False
    out: Any = None

    def __post_init__(self) -> None:
        kwargs = self.sample.kwargs if self.out is None else {**self.sample.kwargs, "out": self.out}
        self._leaves, self._structure = pytree.tree_flatten(((self.sample.input, *self.sample.args), kwargs))
        self.tensors = [leaf.detach() for leaf in self._leaves if isinstance(leaf, Tensor)]

    def call(self, tensors: Sequence[Tensor]) -> list[Any]:
        """The results for `tensors`, which stand in for the sample's."""
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        if self.form != "in place":
            return pytree.tree_leaves(self.op.op(*args, **kwargs))
        changed = args[0].clone()  # an engine cannot change the shape of an input, as `t_` does
        return [self.op.inplace_variant(changed, *args[1:], **kwargs), changed]

    def __str__(self) -> str:
        call = pytree.tree_map_only(Tensor, describe, pytree.tree_unflatten(self._leaves, self._structure))
        sizes = "dynamic" if self.dynamic else "static"
        return f"{self.op.full_name} ({sizes}, {self.form}) {call[0]} {call[1] or ''}".replace("'", "")


def describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def cases_of(op: OpInfo, device: str, draw: Draw) -> list[Case]:
    chance = random.Random(f"{draw.seed} {op.full_name}")
    supported = op.supported_dtypes(device)
    wanted = DTYPES if supported & set(DTYPES) else (torch.complex64, torch.float8_e4m3fn)
    dtypes = [dtype for dtype in ((draw.only_dtype,) if draw.only_dtype else wanted) if dtype in supported]
    if not dtypes:
        return []

    def samples_of(dtype: torch.dtype) -> list[SampleInput]:
        torch.manual_seed(draw.seed)
        return list(op.sample_inputs(device, dtype, set_seed=False))

    def some(choices: Sequence[Any], count: int) -> list[Any]:
        return chance.sample(choices, min(count, len(choices)))

    first, *others = dtypes
    samples = samples_of(first)
    cases = [Case(op, sample, first) for sample in some(samples, draw.static)]
    dynamic = [Case(op, sample, first, dynamic=True) for sample in samples]
    cases += some([case for case in dynamic if _has_axis_to_vary(case)], draw.dynamic)
    for dtype in some(others, draw.other_dtypes):
        share = max(1, draw.other_dtypes // len(others))
        cases += [Case(op, sample, dtype) for sample in some(samples_of(dtype), share)]
    if op.inplace_variant is not None:
        fitting = [sample for sample in samples if not sample.broadcasts_input]
        cases += [Case(op, sample, first, "in place") for sample in some(fitting, draw.other_forms)]
    if op.supports_out:
        cases += [Case(op, sample, first, "out") for sample in some(samples, draw.other_forms)]
    return cases + [Case(op, sample, first, "decomposed") for sample in some(samples, draw.other_forms)]


def with_out_argument(case: Case, results: list[Any]) -> Case:
    """`case`, with tensors of the shapes of `results` to put them in."""
    tensors = [torch.zeros_like(result) for result in results if isinstance(result, Tensor)]
    return Case(
        case.op, case.sample, case.dtype, out=tensors[0] if len(tensors) == 1 else tensors, form="out"
    )


def at_other_sizes(case: Case) -> Iterator[Case]:
    """`case`, with all axes of one size shortened, cut to 1, or lengthened by repeating the last slice."""
    for size in sorted({size for tensor in case.tensors for size in tensor.shape if size > 1}):
        for new_size in {1, size - 1, size + 3}:
            yield _resized(case, size, new_size)


def _resized(case: Case, size: int, new_size: int) -> Case:
    def resize(tensor: Tensor) -> Tensor:
        kept = torch.arange(new_size, device=tensor.device).clamp(max=size - 1)
        for axis in range(tensor.dim()):
            tensor = tensor.index_select(axis, kept) if tensor.shape[axis] == size else tensor
        return tensor

    first, args, kwargs = pytree.tree_map_only(
        Tensor, resize, (case.sample.input, case.sample.args, case.sample.kwargs)
    )
    return replace(case, sample=SampleInput(first, args=args, kwargs=kwargs))


def _has_axis_to_vary(case: Case) -> bool:
    return any(size > 1 for tensor in case.tensors for size in tensor.shape)
