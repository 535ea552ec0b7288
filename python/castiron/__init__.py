"""Castiron compiles PyTorch models into engines that run without PyTorch."""

# PyTorch comes first, so that its OpenMP and CUDA libraries are the ones that the process shares.
import torch as _torch  # noqa: F401

from castiron import nn, ops
from castiron._accuracy import MismatchError
from castiron._autocast import Autocast
from castiron._compile import compile, load
from castiron._host import FallbackWarning
from castiron._module import Module
from castiron._native import Error, __version__
from castiron._report import Report
from castiron._verify import verify

__all__ = [
    "Autocast",
    "Error",
    "FallbackWarning",
    "MismatchError",
    "Module",
    "Report",
    "__version__",
    "compile",
    "load",
    "nn",
    "ops",
    "verify",
]
