"""Lets a test's targets share their exports. One that can only be compiled takes over an earlier target's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from castiron import _export

_programs: dict[str, dict[str, ExportedProgram]] = {}  # of the present test function alone


def _outline(model: nn.Module, arguments: Any) -> str:
    """What a test might choose by target, and an export depend on."""
    leaves = pytree.tree_leaves((dict(model.state_dict()), arguments))
    forms = [(x.dtype, x.shape, x.stride()) if isinstance(x, Tensor) else x for x in leaves]
    return f"{model} {getattr(model.forward, '__qualname__', '')} {forms}"


@contextmanager
def sharing_export(target_name: str, ordinal: int, may_borrow: bool) -> Iterator[None]:
    """Within this, `castiron.compile` makes or borrows the present test's export number `ordinal`."""
    function, _, parameters = os.environ.get("PYTEST_CURRENT_TEST", "").partition("[")
    if function not in _programs:
        _programs.clear()
    programs = _programs.setdefault(function, {})
    export = _export.export

    def shared(model: nn.Module, *arguments: Any) -> ExportedProgram:
        if target_name not in parameters:
            return export(model, *arguments)
        key = f"{parameters.replace(target_name, '', 1)} {ordinal} {_outline(model, arguments)}"
        if not (may_borrow and key in programs):
            programs[key] = export(model, *arguments)
        return programs[key]

    with patch.object(_export, "export", shared):
        yield
