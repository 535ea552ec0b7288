"""What scripts have registered: plugins and decompositions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch._ops import OpOverload

# Custom ops that count as part of an engine. Each is a host call.
plugins: set[OpOverload] = set()

decompositions: dict[Any, Callable[..., Any]] = {}
