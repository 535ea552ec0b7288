"""Input, and the example tensors and dynamic shapes that it stands for."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ShapesCollection
from torch.utils import _pytree as pytree

from castiron._native import Error

Shape = Sequence[int]
_FIELDS = ("min_shape", "opt_shape", "max_shape")


class Input:
    """The shape of one input, or its range of shapes. `shape` is a tuple, or a dict of the three bounds."""

    def __init__(
        self,
        shape: Shape | None = None,
        *,
        min_shape: Shape | None = None,
        opt_shape: Shape | None = None,
        max_shape: Shape | None = None,
        dtype: torch.dtype = torch.float32,
        format: torch.memory_format = torch.contiguous_format,
        tensor_domain: tuple[float, float] | None = None,
        torch_tensor: Tensor | None = None,
        name: str = "",
        is_shape_tensor: bool = False,
        shared_dims: Mapping[int, str] | None = None,
        profiles: Sequence[Mapping[str, Shape] | Sequence[Shape]] = (),
        shape_ranges: Sequence[Sequence[Shape]] = (),
    ) -> None:
        ranges: list[Sequence[Any]] = [*map(_bounds_of, profiles), *shape_ranges]
        if (min_shape, opt_shape, max_shape) != (None, None, None):
            ranges.insert(0, (min_shape, opt_shape, max_shape))
        if (shape is None and not ranges) or (shape is not None and ranges and not shape_ranges):
            raise Error("Input takes either one shape, or all of min_shape, opt_shape and max_shape.")

        self.shape: Any = _envelope(ranges) if ranges else tuple(shape or ())
        self.dtype = dtype
        self.format = format
        self.tensor_domain = (0.0, 2.0) if tensor_domain is None else tuple(tensor_domain)
        self.torch_tensor = torch_tensor
        self.name = name
        self.is_shape_tensor = is_shape_tensor
        # The fields of a named tuple name its axes.
        named_axes = dict(enumerate(getattr(ranges[0][0], "_fields", ()))) if ranges else {}
        self.shared_dims = {**named_axes, **(shared_dims or {})}
        if len(self.tensor_domain) != 2 or self.tensor_domain[0] >= self.tensor_domain[1]:
            raise Error(f"tensor_domain must be (low, high) with low < high, but is {tensor_domain}.")

    @classmethod
    def from_tensor(cls, t: Tensor, disable_memory_format_check: bool = False) -> Input:
        formats = [torch.contiguous_format, torch.channels_last, torch.channels_last_3d]
        fitting = [each for each in formats if t.is_contiguous(memory_format=each)]
        if not fitting and not disable_memory_format_check:
            raise Error(
                "this tensor is neither contiguous nor channels-last. Pass disable_memory_format_check=True."
            )
        return cls(t.shape, dtype=t.dtype, format=(fitting or formats)[0], torch_tensor=t)

    @classmethod
    def from_tensors(cls, ts: Sequence[Tensor], disable_memory_format_check: bool = False) -> list[Input]:
        return [cls.from_tensor(each, disable_memory_format_check) for each in ts]

    def example_tensor(self, optimization_profile_field: str | None = None) -> Tensor:
        """Random values of `tensor_domain`. With a range, name one of its bounds, such as "opt_shape"."""
        allowed = _FIELDS if isinstance(self.shape, dict) else (None,)
        if optimization_profile_field not in allowed:
            raise Error(
                f"optimization_profile_field must be {' or '.join(map(repr, allowed))} for this Input."
            )
        return self._sample(
            self.shape[optimization_profile_field] if optimization_profile_field else self.shape
        )

    def __repr__(self) -> str:
        return f"Input(shape={self.shape}, dtype={self.dtype}, format={self.format})"

    def _sample(self, shape: Shape) -> Tensor:
        if self.is_shape_tensor:
            return torch.tensor(shape, dtype=torch.int64 if self.dtype.is_floating_point else self.dtype)
        low, high = self.tensor_domain
        values = torch.rand(tuple(shape), generator=torch.Generator()) * (high - low) + low
        rounded = values if self.dtype.is_floating_point else values.floor()
        return rounded.to(self.dtype).contiguous(memory_format=self.format)

    def _dynamic_axes(self) -> dict[int, tuple[int, int]]:
        if not isinstance(self.shape, dict) or self.is_shape_tensor:
            return {}
        bounds = enumerate(zip(self.shape["min_shape"], self.shape["max_shape"], strict=True))
        return {axis: (least, most) for axis, (least, most) in bounds if least != most}

    def _traced_tensor(self) -> Tensor:
        if not isinstance(self.shape, dict):
            return self._sample(self.shape) if self.torch_tensor is None else self.torch_tensor
        # Export would fix a size of 1.
        dynamic = self._dynamic_axes()
        return self._sample(
            [max(n, 2) if axis in dynamic else n for axis, n in enumerate(self.shape["opt_shape"])]
        )


def examples_of(call: Any, device: torch.device) -> tuple[Any, ShapesCollection | None]:
    """`call` with a tensor on `device` for each Input and tensor in it, and its `dynamic_shapes`."""
    shapes = ShapesCollection()
    shared: dict[str, Any] = {}

    def dimension(name: str | None, least: int, most: int) -> Any:
        if name is None:
            return Dim.DYNAMIC(min=least, max=most)
        found = shared.setdefault(name, Dim(name, min=least, max=most))
        if (found.min, found.max) != (least, most):
            raise Error(
                f"the shared axis '{name}' has two ranges: {found.min} to {found.max}, and {least} to {most}."
            )
        return found

    def example(spec: Input | Tensor) -> Tensor:
        if isinstance(spec, Tensor):
            return spec.to(device)
        tensor = spec._traced_tensor().to(device)
        if axes := spec._dynamic_axes():
            shapes[tensor] = {axis: dimension(spec.shared_dims.get(axis), *axes[axis]) for axis in axes}
        return tensor

    examples = pytree.tree_map_only((Input, Tensor), example, call)
    return examples, shapes if len(shapes) else None


def _bounds_of(profile: Mapping[str, Shape] | Sequence[Shape]) -> Sequence[Any]:
    if not isinstance(profile, Mapping):
        return profile
    return [profile.get(field, profile.get(field.removesuffix("_shape"))) for field in _FIELDS]


def _envelope(ranges: list[Sequence[Any]]) -> dict[str, tuple[int, ...]]:
    """One range that holds all of them. An engine chooses its plan by the sizes of each call."""
    for bounds in ranges:
        if len(bounds) != len(_FIELDS) or any(each is None for each in bounds):
            raise Error("a range of shapes needs all of min_shape, opt_shape and max_shape.")
        if {len(each) for each in bounds} != {len(ranges[0][0])} or not all(
            least <= typical <= most for least, typical, most in zip(*bounds, strict=True)
        ):
            raise Error(
                f"min_shape, opt_shape and max_shape must have one rank and be in order, but are {bounds}."
            )

    lows, typicals, highs = zip(*ranges, strict=True)
    least = [min(sizes) for sizes in zip(*lows, strict=True)]
    if 0 in least:
        warnings.warn("a minimum size of 0 is clamped to 1.", stacklevel=3)
    return {
        "min_shape": tuple(max(size, 1) for size in least),
        "opt_shape": tuple(typicals[0]),
        "max_shape": tuple(max(sizes) for sizes in zip(*highs, strict=True)),
    }
