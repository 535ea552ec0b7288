"""An engine inside PyTorch's own graphs: one op, which runs an engine file that is kept as a tensor."""

from __future__ import annotations

import ctypes
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

import castiron

ENGINE_FILE = "castiron_engine_file"

_library = torch.library.Library("castiron_engine", "DEF")
_library.define("run(Tensor engine_file, Tensor(a!)[] inputs) -> Tensor[]")


def _run(engine_file: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    return engine_in(engine_file)._runner.run(inputs)


_library.impl("run", _run, "CompositeExplicitAutograd")


def engine_bytes(engine: castiron.Module, weights: bool = True) -> bytes:
    with TemporaryDirectory() as folder:
        engine.save(path := Path(folder, "engine.iron"), weights=weights)
        return path.read_bytes()


def engine_from(data: bytes | memoryview) -> castiron.Module:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "engine.iron")).write_bytes(data)
        return castiron.load(path)


def engine_in(engine_file: Tensor) -> castiron.Module:
    """Loaded at first use, and then kept for as long as the tensor is."""
    attributes = vars(engine_file)
    if "engine" not in attributes:
        on_host = engine_file.cpu()
        data = (ctypes.c_char * on_host.numel()).from_address(on_host.data_ptr())
        attributes["engine"] = engine_from(memoryview(data))
    engine: castiron.Module = attributes["engine"]
    return engine


def engine_tensor(engine: castiron.Module, weights: bool = True) -> Tensor:
    return torch.frombuffer(bytearray(engine_bytes(engine, weights)), dtype=torch.uint8)
