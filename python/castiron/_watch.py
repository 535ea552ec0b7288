"""Whether an engine still fits its model and its caller, for the fronts that compile again by themselves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from castiron._module import Module
from castiron._native import Error, Runner


def accepts(engine: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the engine was compiled for these arguments and sizes. It runs nothing."""
    try:
        inputs = engine._structure.inputs_of(args, kwargs)
    except Error:
        return False
    return isinstance(engine._runner, Runner) and engine._runner.accepts(inputs)


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """Parameters, buffers and plain attributes, under each of the names that an export could give them."""
    return {
        f"{path}.{name}" if path else name: value
        for path, module in model.named_modules(remove_duplicate=False)
        for name, value in (module._parameters | module._buffers | vars(module)).items()
        if isinstance(value, Tensor)
    }


class WeightWatch:
    """Sees new tensors and writes in place, but not those through `.data`, which PyTorch does not count."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._stamps: dict[str, tuple[int, int]] = {}
        self._kept: dict[str, Tensor] = {}  # so that no other tensor can come to have the same address
        self.note(weights)

    def note(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in weights.items():
            self._stamps[name] = _stamp(weight)
            self._kept[name] = weight.detach()

    def changed(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: weight for name, weight in weights.items() if _stamp(weight) != self._stamps[name]}


def _stamp(weight: Tensor) -> tuple[int, int]:
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version
