"""A compiled model, as an nn.Module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from castiron._absent_runner import AbsentRunner
from castiron._call_structure import CallStructure
from castiron._native import Error, Program, Runner, read_weight_files
from castiron._report import Report
from castiron._transforms import RefuseBackward, any_requires_grad, refuse_transforms

Path = str | PathLike[str]


class Module(nn.Module):
    """Called as the original model is. `castiron.compile` and `castiron.load` make one.

    The weights live in the engine, so there are no `parameters()`, and `to()` and `train()` change nothing.
    """

    def __init__(self, program: Program, runner: Runner | AbsentRunner) -> None:
        super().__init__()
        self.training = False
        if len(program.architectures()) > 1:
            program = runner.program()  # which has the chosen target first
        self._program = program
        self._runner = runner
        self._structure = CallStructure(program.call_structure)
        self._report = Report(program)
        self._written_inputs = [i for i, spec in enumerate(self._report.data["inputs"]) if spec["written"]]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs = self._structure.inputs_of(args, kwargs)
        refuse_transforms(inputs)
        if torch.is_grad_enabled() and any_requires_grad(inputs):
            outputs = self._run_without_backward(inputs)
        else:
            outputs = self._runner.run(inputs)
        for index in self._written_inputs:
            torch.autograd.graph.increment_version(inputs[index])
        return self._structure.result_of(outputs)

    def save(self, path: Path, *, weights: bool = True) -> None:
        """Writes the engine, with its buffers' present values. The file appears whole or not at all.

        `weights=False` leaves out the tensors of `state_dict()`, for `refit` to supply after loading.
        """
        self._runner.save(path, weights)

    def refit(self, weights: Mapping[str, Tensor] | Path | Sequence[Path], *, strict: bool = True) -> None:
        """Replaces some or all of the weights in place, here and in the modules that share them.

        If it is refused, nothing has changed.

        Args:
            weights: Tensors by name, with the exported dtypes and shapes, or safetensors files of them.
            strict: Whether a name that the engine lacks is an error. Otherwise it is skipped.
        """
        if isinstance(weights, Mapping):
            tensors = {name: _plain(value) for name, value in weights.items()}
        elif isinstance(weights, str | PathLike):
            tensors = read_weight_files([weights])
        elif isinstance(weights, Sequence) and all(isinstance(each, str | PathLike) for each in weights):
            tensors = read_weight_files(list(weights))
        else:
            raise Error(f"refit takes a state dict or safetensors files, but got a {type(weights).__name__}.")
        self._runner.refit(tensors, strict)

    def missing_weights(self) -> list[str]:
        """What `refit` has yet to supply, if the engine was saved without weights."""
        return self._runner.missing_weights()

    @property
    def device(self) -> torch.device:
        """Where the engine runs."""
        return torch.device(self._runner.device)

    @property
    def weight_budget(self) -> int | None:
        """The most device memory for weights, in bytes. The rest are streamed from the host at each call."""
        return self._runner.weight_budget

    def set_weight_budget(self, budget: int | None) -> None:
        """Lays the weights out again. CUDA graphs that captured this module must be captured again."""
        check_weight_budget(budget)
        if budget == self.weight_budget:
            return
        try:
            self._runner = self._runner.with_weight_budget(budget)
        except Error:
            if budget is not None and budget < self.smallest_weight_budget():
                raise
            self._change_budget_in_little_memory(budget)

    def smallest_weight_budget(self) -> int:
        return self._program.smallest_weight_budget()

    def release_scratch(self) -> None:
        """Frees the memory kept between calls. CUDA graphs of this module must be captured again."""
        self._runner.release_scratch()

    def report(self) -> Report:
        """The target, inputs, memory, plans and kernels."""
        return self._report

    def draw(self) -> str:
        """The plan at the exported sizes, in Graphviz's DOT."""
        return self._program.report_dot()

    def buffer_names(self) -> list[str]:
        """The buffers that calls write, and any others that were named in `mutable_buffers`."""
        return [weight["name"] for weight in self._report.data["weights"] if weight["written"]]

    def read_buffer(self, name: str) -> Tensor:
        """A copy of a buffer's present value, whether or not it is persistent."""
        return self._runner.weight(name)

    def set_buffer(self, name: str, value: Tensor) -> None:
        """Overwrites one of `buffer_names()` in place, on the current stream."""
        self._runner.set_buffer(name, _plain(value))

    def reset_buffers(self, *names: str) -> None:
        """Gives these buffers, or all of `buffer_names()`, the values that they started with."""
        for name in names or self.buffer_names():
            self._runner.reset_buffer(name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Module:
        return Module(self._program, self._runner.copy())

    def extra_repr(self) -> str:
        return f"target={self._report.architecture}, kernels={len(self._report.kernels)}"

    def _change_budget_in_little_memory(self, budget: int | None) -> None:
        """The old and the new layout may not fit side by side, but each may beside the smallest."""
        previous = self.weight_budget
        self.release_scratch()
        self._runner = self._runner.with_weight_budget(self.smallest_weight_budget())
        try:
            self._runner = self._runner.with_weight_budget(budget)
        except Error:
            self._runner = self._runner.with_weight_budget(previous)
            raise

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

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = {
            key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)
        }
        names = self._program.state_dict_keys()
        missing_keys += [prefix + name for name in names if name not in given]
        unexpected_keys += [prefix + name for name in given if name not in names]
        self.refit({name: given[name] for name in names if name in given})


def _plain(value: Tensor) -> Tensor:
    """Without the flags that DLPack cannot carry. What is not a tensor is left for the engine to refuse."""
    return value.detach().resolve_conj().resolve_neg() if isinstance(value, Tensor) else value


def check_weight_budget(budget: object) -> None:
    if budget is not None and not (isinstance(budget, int) and budget >= 0):
        raise Error(f"the weight budget is {budget!r}, but must be a whole number of bytes or None.")
