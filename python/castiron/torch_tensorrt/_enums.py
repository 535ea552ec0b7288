"""Torch-TensorRT's names for dtypes, layouts and devices."""

from __future__ import annotations

from enum import Enum, auto

import torch

from castiron._native import Error


class dtype:
    """Each is PyTorch's dtype itself."""

    f64 = float64 = double = torch.float64
    f32 = fp32 = float32 = float = torch.float32
    f16 = fp16 = float16 = half = torch.float16
    bf16 = bfloat16 = torch.bfloat16
    f8 = fp8 = float8 = torch.float8_e4m3fn
    f4 = fp4 = float4 = torch.float4_e2m1fn_x2
    i64 = int64 = long = torch.int64
    i32 = int32 = int = torch.int32
    i8 = int8 = torch.int8
    u8 = uint8 = torch.uint8
    b = bool = torch.bool


class memory_format:
    """Each is PyTorch's memory format itself."""

    contiguous = linear = torch.contiguous_format
    channels_last = hwc = torch.channels_last
    channels_last_3d = dhwc = torch.channels_last_3d


class DeviceType(Enum):
    GPU = auto()
    DLA = auto()


class EngineCapability(Enum):
    STANDARD = auto()
    SAFETY = auto()
    DLA_STANDALONE = auto()


class Device:
    """`Device("cuda:0")` or `Device(gpu_id=0)`."""

    device_type = DeviceType.GPU

    def __init__(
        self,
        name: str | None = None,
        *,
        gpu_id: int | None = None,
        dla_core: int | None = None,
        allow_gpu_fallback: bool = False,
    ) -> None:
        if dla_core is not None or (name or "").startswith("dla"):
            raise Error("Castiron does not compile for a DLA. Name a GPU, as in Device('cuda:0').")
        if (name is None) == (gpu_id is None):
            raise Error("Device takes either a name such as 'cuda:0', or gpu_id.")
        if name is not None:
            kind, _, index = name.partition(":")
            if kind not in ("cuda", "gpu") or not (index or "0").isdecimal():
                raise Error(f"'{name}' is not the name of a GPU, such as 'cuda:0'.")
            gpu_id = int(index or "0")
        self.gpu_id = gpu_id

    def __str__(self) -> str:
        return f"cuda:{self.gpu_id}"

    def __repr__(self) -> str:
        return f"Device(gpu_id={self.gpu_id})"
