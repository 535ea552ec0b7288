"""What `custom_engine_cache` takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from os import PathLike
from typing import Any


class BaseEngineCache(ABC):
    """A store of your own. Its entries are compiled kernels, and worker threads may call it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # noqa: B027  # subclasses pass theirs up
        pass

    @abstractmethod
    def save(self, hash: str, blob: bytes) -> None: ...

    @abstractmethod
    def load(self, hash: str) -> bytes | None: ...


@dataclass(frozen=True)
class DiskEngineCache:
    """Castiron's own cache, in another folder or with another limit."""

    engine_cache_dir: str | PathLike[str]
    engine_cache_size: int | None = None
