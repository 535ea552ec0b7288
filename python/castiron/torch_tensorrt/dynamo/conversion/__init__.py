"""Converters and plugins."""

from enum import Enum, auto
from typing import Any, NoReturn

from castiron._native import Error
from castiron.torch_tensorrt.dynamo.conversion import plugins

__all__ = ["ConverterPriority", "dynamo_tensorrt_converter", "plugins"]


class ConverterPriority(Enum):
    STANDARD = auto()
    HIGH = auto()


def dynamo_tensorrt_converter(key: Any, **options: Any) -> NoReturn:
    raise Error(
        f"the converter for {key} calls TensorRT's network API, so Castiron cannot use it. Delete it: the op "
        "then compiles or runs in PyTorch. For a kernel of your own, define a torch.library custom op."
    )
