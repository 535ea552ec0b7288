"""Layers made of the fused operators."""

from castiron.nn._grouped_mlp import GroupedMLP

__all__ = ["GroupedMLP"]
