"""What a module holds when its GPU is not in this machine."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from os import PathLike
from typing import NoReturn

from torch import Tensor

from castiron._native import Error, Program
from castiron._report import Report


class AbsentRunner:
    """Stands in for a Runner. It keeps the weights, to refit and to save."""

    weight_budget = None

    def __init__(self, program: Program, weights: dict[str, Tensor]) -> None:
        self._program = program
        self._weights: dict[str, Tensor] = {}
        self.refit(weights, strict=False)

    @property
    def device(self) -> NoReturn:
        self.refuse()

    def program(self) -> Program:
        return self._program

    def run(self, inputs: Sequence[Tensor]) -> NoReturn:
        self.refuse()

    def set_buffer(self, name: str, value: Tensor) -> NoReturn:
        self.refuse()

    def reset_buffer(self, name: str) -> NoReturn:
        self.refuse()

    def with_weight_budget(self, budget: int | None) -> NoReturn:
        self.refuse()

    def refuse(self) -> NoReturn:
        raise Error(
            f"this module was compiled for {Report(self._program).architecture}, and there is no such GPU "
            "here. Save it, and load it on a machine that has one."
        )

    def release_scratch(self) -> None:
        """There is none."""

    def copy(self) -> AbsentRunner:
        return copy.copy(self)  # `refit` never changes the dict or its tensors in place

    def save(self, path: str | PathLike[str], with_weights: bool) -> None:
        self._program.save(path, self._weights, with_weights)

    def refit(self, weights: dict[str, Tensor], strict: bool) -> None:
        checked = self._program.check_refit(weights, strict)
        # Copies, as a loaded engine's are: later changes to the model must not reach them.
        self._weights = self._weights | {name: value.to("cpu", copy=True) for name, value in checked.items()}

    def missing_weights(self) -> list[str]:
        return [name for name in self._program.state_dict_keys() if name not in self._weights]

    def weight(self, name: str) -> Tensor:
        if name not in self._weights:
            raise Error(f"this engine has no weight named '{name}'.")
        return self._weights[name].clone()
