"""Scripts import these from here."""

from castiron.torch_tensorrt._stores import BaseEngineCache, DiskEngineCache

__all__ = ["BaseEngineCache", "DiskEngineCache"]
