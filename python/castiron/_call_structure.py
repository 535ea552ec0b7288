"""Between a model's Python arguments and result, and an engine's flat lists of tensors.

The JSON is described in src/base/signature.h. Where the model itself was at hand, `add_signature` adds two
keys that an export does not record.
"""

from __future__ import annotations

import importlib
import inspect
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from castiron._native import Error

Scalar = bool | int | float | str | None


@dataclass(frozen=True)
class Constant:
    """A value that export built into the program."""

    name: str
    value: Scalar


@dataclass(frozen=True)
class Number:
    """A Python number that may change from call to call. The engine has a 0-d tensor for it."""

    name: str
    index: int


# A plain int is the index of a tensor among the engine's inputs or outputs.
Leaf = int | Number | Constant


def add_signature(structure_json: str, forward: Callable[..., Any]) -> str:
    """Records the order of `forward`'s parameters and their scalar defaults."""
    parameters = inspect.signature(forward).parameters.values()
    structure = json.loads(structure_json)
    structure["positional_names"] = [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    structure["defaults"] = {
        each.name: each.default for each in parameters if isinstance(each.default, Scalar)
    }
    return json.dumps(structure)


@cache
def name_return_types() -> None:
    """PyTorch can take apart what `max` or `topk` returns, but has no name to save those classes under."""
    for cls in torch.return_types.all_return_types:
        known = pytree.SUPPORTED_SERIALIZED_TYPES.get(cls)
        if known is not None and known.serialized_type_name == pytree.NO_SERIALIZED_TYPE_NAME_FOUND:
            name = f"torch.return_types.{cls.__name__}"
            pytree.SUPPORTED_SERIALIZED_TYPES[cls] = known._replace(serialized_type_name=name)
            pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = cls


class CallStructure:
    def __init__(self, structure_json: str) -> None:
        structure = json.loads(structure_json)
        args_spec, kwargs_spec = _load_spec(structure["in_spec"]).children()
        names = structure["argument_names"] or [f"args_{i}" for i in range(args_spec.num_children)]
        exported_positions = names[: args_spec.num_children]
        names = [*exported_positions, *kwargs_spec.context]

        # Each argument with its layout, which is None for a lone leaf.
        self._arguments = {
            name: None if spec.is_leaf() else spec
            for name, spec in zip(names, [*args_spec.children(), *kwargs_spec.children()], strict=True)
        }
        declared = structure.get("positional_names", names)
        self._positional_names = [*declared, *exported_positions[len(declared) :]]  # the rest went to *args
        self._defaults: dict[str, Scalar] = structure.get("defaults", {})

        self._inputs = [_read_leaf(leaf) for leaf in structure["inputs"]]
        self._tensor_count = sum(not isinstance(leaf, Constant) for leaf in self._inputs)
        self._takes_plain_tensors = (
            self._inputs == list(range(len(names)))
            and self._positional_names[: len(names)] == names
            and all(spec is None for spec in self._arguments.values())
        )

        self._out_spec = _load_spec(structure["out_spec"])
        self._outputs = [_read_leaf(leaf) for leaf in structure["outputs"]]
        self._returns_one_tensor = self._out_spec.is_leaf() and self._outputs == [0]

    def inputs_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Tensor]:
        """The engine's inputs. The engine itself checks that each is a tensor."""
        if self._takes_plain_tensors and not kwargs and len(args) == self._tensor_count:
            return args

        tensors: list[Any] = [None] * self._tensor_count
        for leaf, value in zip(self._inputs, self._flatten(self._bind(args, kwargs)), strict=True):
            if isinstance(leaf, int):
                tensors[leaf] = value
            elif isinstance(leaf, Number):
                tensors[leaf.index] = _integer_input(leaf.name, value)
            elif not _same_scalar(value, leaf.value):
                raise Error(
                    f"input '{leaf.name}' is {_describe(value)}, but this engine was compiled for "
                    f"{leaf.value!r}. Export fixes whatever is not a tensor; compile again for the new value."
                )
        return tensors

    def result_of(self, outputs: Sequence[Tensor]) -> Any:
        if self._returns_one_tensor:
            return outputs[0]
        leaves = [
            outputs[leaf] if isinstance(leaf, int) else _scalar_output(leaf, outputs)
            for leaf in self._outputs
        ]
        return self._out_spec.unflatten(leaves)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._positional_names):
            raise Error(f"got {len(args)} positional arguments, but {self._expected()}.")
        given = dict(zip(self._positional_names, args, strict=False))
        for name, value in kwargs.items():
            if name in given:
                raise Error(f"argument '{name}' was given twice, by position and by keyword.")
            given[name] = value

        for name, value in given.items():
            if name in self._arguments or (
                name in self._defaults and _same_scalar(value, self._defaults[name])
            ):
                continue
            raise Error(
                f"got the argument '{name}', but {self._expected()}. Compile again with an example of it."
            )
        return given

    def _flatten(self, given: dict[str, Any]) -> list[Any]:
        leaves = []
        for name, spec in self._arguments.items():
            if name not in given and name not in self._defaults:
                raise Error(f"argument '{name}' is missing: {self._expected()}.")
            value = given[name] if name in given else self._defaults[name]
            if spec is None:
                leaves.append(value)
                continue
            try:
                leaves += spec.flatten_up_to(value)
            except ValueError as error:
                expected = pytree.treespec_pprint(spec)
                raise Error(f"argument '{name}' must be laid out as {expected}: {error}") from error
        return leaves

    def _expected(self) -> str:
        return f"this engine was compiled for ({', '.join(self._arguments)})"


def _load_spec(text: str) -> pytree.TreeSpec:
    name_return_types()
    # Hugging Face registers each output class when its module is imported. No other text names an import.
    for module in set(re.findall(r'"(transformers\.(?:models\.\w+\.)?modeling_\w+)\.\w+"', text)):
        with suppress(ImportError):
            importlib.import_module(module)
    try:
        return pytree.treespec_loads(text)
    except NotImplementedError as error:
        raise Error(
            f"this engine takes or returns a class that PyTorch does not know yet. {error} "
            "Import the module that defines it, or register it with torch.utils._pytree, before loading."
        ) from error


def _read_leaf(leaf: dict[str, Any]) -> Leaf:
    if "tensor" in leaf:
        return int(leaf["tensor"])
    if "number" in leaf:
        return Number(leaf["name"], leaf["number"])
    ((kind, value),) = leaf["constant"].items()
    if kind == "as_none":
        value = None
    elif kind == "as_float":
        value = float(value)  # infinities and NaN are written as strings
    return Constant(leaf.get("name", ""), value)


def _integer_input(name: str, value: object) -> Tensor:
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise Error(f"input '{name}' must be an int of at most 64 bits, but is {_describe(value)}.")
    return torch.full((), value, dtype=torch.int64, device="cpu")


def _scalar_output(leaf: Number | Constant, outputs: Sequence[Tensor]) -> Scalar:
    return outputs[leaf.index].item() if isinstance(leaf, Number) else leaf.value


def _same_scalar(value: object, expected: Scalar) -> bool:
    # 1, 1.0 and True promote differently, and repr also tells 0.0 from -0.0 and matches NaN with itself.
    return type(value) is type(expected) and repr(value) == repr(expected)


def _describe(value: object) -> str:
    return repr(value) if isinstance(value, Scalar) else f"a {type(value).__name__}"
