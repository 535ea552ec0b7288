"""Castiron compiles PyTorch models into engines that run without PyTorch."""

# PyTorch comes first, so that its OpenMP and CUDA libraries are the ones that the process shares.
import torch as _torch  # noqa: F401

from castiron import ops
from castiron._compile import compile, load
from castiron._host import FallbackWarning
from castiron._module import Module
from castiron._native import Error
from castiron._report import Report

__all__ = ["Error", "FallbackWarning", "Module", "Report", "compile", "load", "ops"]
