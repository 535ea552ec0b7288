"""The chart of docs/performance.md."""

from __future__ import annotations

import io
import json
from pathlib import Path

import pytest

from benchmarks import chart


def test_a_bar_is_the_best_peers_time_over_ours(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    rows = [
        {"workload": "toy", "contender": name, "back_to_back_ms": time, "hardware": "a GPU"}
        for name, time in {"castiron": 4.0, "eager": 9.0, "inductor": 6.12}.items()
    ]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(map(json.dumps, rows))))
    monkeypatch.setattr("sys.argv", ["chart", str(tmp_path / "speed.svg")])
    chart.main()
    assert ">1.53<" in (tmp_path / "speed.svg").read_text()
