"""A compiled model, as an nn.Module."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from castiron._call_structure import CallStructure
from castiron._native import Error, Program, Runner
from castiron._report import Report


class AbsentRunner:
    """Stands in for a Runner when the program's GPU is not in this machine. It keeps the weights to save."""

    def __init__(self, program: Program, weights: dict[str, Tensor]) -> None:
        self._program = program
        # Copies, as a loaded engine's are: later changes to the model must not reach them.
        self._weights = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}

    def run(self, inputs: Sequence[Tensor]) -> NoReturn:
        self.refuse()

    def set_buffer(self, name: str, value: Tensor) -> NoReturn:
        self.refuse()

    def reset_buffer(self, name: str) -> NoReturn:
        self.refuse()

    def refuse(self) -> NoReturn:
        raise Error(
            f"this module was compiled for {Report(self._program).architecture}, and there is no such GPU "
            "here. Save it, and load it on a machine that has one."
        )

    def save(self, path: str | PathLike[str]) -> None:
        self._program.save(path, self._weights)

    def weight(self, name: str) -> Tensor:
        if name not in self._weights:
            raise Error(f"this engine has no weight named '{name}'.")
        return self._weights[name].clone()


class RefuseBackward(torch.autograd.Function):
    """Without this, gradients would silently stop at a compiled module."""

    @staticmethod
    def forward(ctx: Any, runner: Runner | AbsentRunner, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(runner.run(inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise Error("a compiled module has no backward. Train the original model, or detach the inputs.")


class Module(nn.Module):
    """Called as the original model is. `castiron.compile` and `castiron.load` make one.

    The weights live in the engine, so there are no `parameters()`, and `to()` and `train()` change nothing.
    """

    def __init__(self, program: Program, runner: Runner | AbsentRunner) -> None:
        super().__init__()
        self.training = False
        self._program = program
        self._runner = runner
        self._structure = CallStructure(program.call_structure)
        self._report = Report(program)
        self._written_inputs = [i for i, spec in enumerate(self._report.data["inputs"]) if spec["written"]]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs = self._structure.inputs_of(args, kwargs)
        if torch.is_grad_enabled() and _any_requires_grad(inputs):
            outputs = self._run_without_backward(inputs)
        else:
            outputs = self._runner.run(inputs)
        for index in self._written_inputs:
            torch.autograd.graph.increment_version(inputs[index])
        return self._structure.result_of(outputs)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the engine, with its buffers' present values. The file appears whole or not at all."""
        self._runner.save(path)

    def report(self) -> Report:
        """The target, inputs, memory, plans and kernels."""
        return self._report

    def buffer_names(self) -> list[str]:
        """The buffers that calls write, and any others that were named in `mutable_buffers`."""
        return [weight["name"] for weight in self._report.data["weights"] if weight["written"]]

    def read_buffer(self, name: str) -> Tensor:
        """A copy of a buffer's present value, whether or not it is persistent."""
        return self._runner.weight(name)

    def set_buffer(self, name: str, value: Tensor) -> None:
        """Overwrites one of `buffer_names()` in place, on the current stream."""
        if isinstance(value, Tensor):  # the engine refuses anything else
            value = value.detach().resolve_conj().resolve_neg()
        self._runner.set_buffer(name, value)

    def reset_buffers(self, *names: str) -> None:
        """Gives these buffers, or all of `buffer_names()`, the values that they started with."""
        for name in names or self.buffer_names():
            self._runner.reset_buffer(name)

    def extra_repr(self) -> str:
        return f"target={self._report.architecture}, kernels={len(self._report.kernels)}"

    def _run_without_backward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        for index in self._written_inputs:
            if getattr(inputs[index], "requires_grad", False):
                name = self._report.data["inputs"][index]["name"]
                raise Error(
                    f"input '{name}' is written in place, so it cannot require a gradient. Detach it."
                )
        outputs: Sequence[Tensor] = RefuseBackward.apply(self._runner, *inputs)
        return outputs

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name in self._program.state_dict_keys():
            destination[prefix + name] = self._runner.weight(name)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any, **__: Any) -> None:
        if any(prefix + name in state_dict for name in self._program.state_dict_keys()):
            raise Error(
                "a compiled module's weights cannot be replaced. Load them into the model and compile it."
            )


def _any_requires_grad(inputs: Sequence[Tensor]) -> bool:
    for tensor in inputs:  # noqa: SIM110  # any() over a generator takes twice as long, on every call
        if getattr(tensor, "requires_grad", False):
            return True
    return False
