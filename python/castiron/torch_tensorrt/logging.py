"""Log levels. From `info` on, each compile prints its report. No level hides a FallbackWarning."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import mkdtemp

from castiron._native import Error
from castiron._report import Report

__all__ = ["debug", "errors", "graphs", "info", "internal_errors", "warnings"]

_QUIET_LEVELS = ("internal_errors", "error", "warning")
_VERBOSE_LEVELS = ("info", "debug", "graphs")

# Whether to print reports, and where to save them.
_state: ContextVar[tuple[bool, Path | None]] = ContextVar("castiron_logging", default=(False, None))


@contextmanager
def _level(level: str, folder: Path | None = None) -> Iterator[None]:
    if level not in (*_QUIET_LEVELS, *_VERBOSE_LEVELS):
        raise Error(
            f"log_level must be one of {', '.join(_QUIET_LEVELS + _VERBOSE_LEVELS)}, but is {level!r}."
        )
    token = _state.set((level in _VERBOSE_LEVELS, folder))
    try:
        yield
    finally:
        _state.reset(token)


internal_errors = partial(_level, "internal_errors")
errors = partial(_level, "error")
warnings = partial(_level, "warning")
info = partial(_level, "info")
debug = partial(_level, "debug")
graphs = partial(_level, "graphs")


def Debugger(
    log_level: str = "debug",
    capture_fx_graph_before: list[str] | None = None,
    capture_fx_graph_after: list[str] | None = None,
    save_engine_profile: bool = False,
    profile_format: str = "perfetto",
    engine_builder_monitor: bool = True,
    logging_dir: str | PathLike[str] | None = None,
    save_layer_info: bool = False,
) -> AbstractContextManager[None]:
    if capture_fx_graph_before or capture_fx_graph_after:
        raise Error(
            "capture_fx_graph_before and capture_fx_graph_after are not supported: Castiron's passes are not "
            "FX passes. Set CASTIRON_DEBUG=graph to see its graph."
        )
    if save_engine_profile:
        raise Error("save_engine_profile is not supported. Use `castiron bench --trace` on a saved engine.")
    return _level(log_level, Path(logging_dir or mkdtemp(prefix="castiron-")) if save_layer_info else None)


def log_report(report: Report, always: bool) -> None:
    verbose, folder = _state.get()
    if verbose or always:
        print(report, file=sys.stderr)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        paths = (folder / f"engine_{number}_layer_info.json" for number in itertools.count())
        path = next(each for each in paths if not each.exists())
        path.write_text(json.dumps(report.data, indent=2))
        print(f"wrote {path}", file=sys.stderr)
