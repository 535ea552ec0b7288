"""Draws how many times faster Castiron is than its best peer, from the benchmark's JSON lines.

python -m benchmarks --peers eager-graph inductor-graph --json | python -m benchmarks.chart speed.svg
"""

from __future__ import annotations

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure


def speedups(rows: Iterable[dict[str, Any]]) -> dict[str, float]:
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for row in rows:
        times[row["workload"]][row["contender"]] = row["back_to_back_ms"]

    def best_peer(by_contender: dict[str, float]) -> float:
        return min(time for name, time in by_contender.items() if not name.startswith("castiron"))

    return {workload: best_peer(each) / each["castiron"] for workload, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("output", help="an image file, such as speed.svg")
    output = parser.parse_args().output
    rows = [json.loads(line) for line in sys.stdin]
    ratios = speedups(rows)

    figure = Figure(figsize=(7, 1 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#4a6785"), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("The best peer's time over Castiron's")
    axes.set_title(rows[0]["hardware"], fontsize="medium")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(output)


if __name__ == "__main__":
    main()
