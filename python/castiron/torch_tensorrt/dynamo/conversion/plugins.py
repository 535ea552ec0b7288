"""Automatic plugins. A plugin is a host call inside the engine, which draws no warning."""

from __future__ import annotations

from typing import Any

from castiron._host import overloads_in
from castiron.torch_tensorrt._extensions import plugins

__all__ = ["custom_op", "generate_plugin", "generate_plugin_converter"]


def custom_op(op_name: str, *converter_options: Any, **more_options: Any) -> None:
    """The options say which calls TensorRT's plugin could take. A host call takes all of them."""
    plugins.update(overloads_in([op_name], "custom_op"))


def generate_plugin(plugin_name: str) -> None:
    """Only checks that the op exists: there is no code to generate."""
    overloads_in([plugin_name], "generate_plugin")


def generate_plugin_converter(plugin_id: str, *converter_options: Any, **more_options: Any) -> None:
    custom_op(plugin_id)
