"""Fused operators for training and inference. Their results and gradients repeat bit for bit."""

from castiron.ops._dispatch import portable

__all__ = ["portable"]
