"""Times Castiron and its peers in one run, after checking Castiron's result. Prints a Markdown table.

python -m benchmarks bert-b1-s128 vit-b1:bfloat16 --peers eager eager-graph inductor-graph
"""

from __future__ import annotations

import argparse
import json
import os

import torch

from benchmarks.contenders import PEERS, WAYS
from benchmarks.measurement import DTYPES, measure_all, name_and_dtype
from benchmarks.single_ops import SINGLE_OPS
from benchmarks.timing import SECONDS_A_ROUND, hardware
from benchmarks.wide_models import WIDE_MODELS
from benchmarks.workloads import ALL_WORKLOADS, OTHER_SIZES, WORKLOADS

# Each column's heading, and the key and format of its values.
COLUMNS = {
    "Workload": ("workload", ""),
    "Contender": ("contender", ""),
    "Back to back, ms": ("back_to_back_ms", ".4f"),
    "Single call, ms": ("single_call_ms", ".4f"),
    "First result, s": ("first_result_s", ".2f"),
    "Error over eager's": ("error_ratio", ".2f"),
}


UNTUNED = [
    *OTHER_SIZES,
    *(f"{name}:bfloat16" for name in ["bert-b3-s200", "resnet50-b3"]),
    *(f"{name}:tf32" for name in ["bert-b3-s77", "bert-b32-s384", "vit-b3", "resnet50-b3", "resnet50-b32"]),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="NAME[:DTYPE]",
        help=f"of {', '.join(ALL_WORKLOADS)} (default: the first {len(WORKLOADS)}; one on a CPU). "
        f"Most take {', '.join(DTYPES)} (default: float16; float32 on a CPU)",
    )
    parser.add_argument("--untuned", action="store_true", help="add a list of other sizes and dtypes")
    parser.add_argument("--wide", action="store_true", help="add models of many other kinds")
    parser.add_argument("--ops", action="store_true", help="add single ops")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: eager, and eager-graph on a GPU")
    parser.add_argument("--also", nargs="*", choices=list(WAYS)[1:], default=[], help="other ways to compile")
    parser.add_argument("--round-ms", type=float, default=1e3 * SECONDS_A_ROUND, help="for each contender")
    parser.add_argument(
        "--side-by-side",
        action="store_true",
        help="compile the workloads in a process for each core, and then time them one by one",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON line for each row")
    arguments = parser.parse_args()

    on_gpu = arguments.device == "cuda"
    arguments.workloads += UNTUNED if arguments.untuned else []
    arguments.workloads += WIDE_MODELS if arguments.wide else []
    arguments.workloads += SINGLE_OPS if arguments.ops else []
    arguments.workloads = arguments.workloads or (list(WORKLOADS) if on_gpu else ["bert-b1-s128"])
    if arguments.peers is None:
        arguments.peers = ["eager", "eager-graph"] if on_gpu else ["eager"]

    for workload in arguments.workloads:
        name, dtype = name_and_dtype(workload, arguments.device)
        if name not in ALL_WORKLOADS or dtype not in DTYPES:
            parser.error(f"no such workload: {workload}")
    if on_gpu and not torch.cuda.is_available():
        parser.error("there is no GPU here")
    if not on_gpu and any(
        name.endswith(("-graph", "-portable")) for name in arguments.peers + arguments.also
    ):
        parser.error("the portable path and the graph peers need a GPU")
    return arguments


def table_line(cells: list[str]) -> str:
    return "| " + " | ".join(cell.ljust(18) for cell in cells) + " |"


def main() -> None:
    arguments = parse_arguments()
    # So that the time to a first result includes building every kernel.
    os.environ["CASTIRON_DISABLE"] = os.environ.get("CASTIRON_DISABLE", "") + ",cache"
    setting = {"hardware": hardware(arguments.device)}
    if not arguments.json:
        print(f"{setting['hardware']}\n")
        print(table_line(list(COLUMNS)))
        print(table_line(["---"] * len(COLUMNS)))

    missing = set(arguments.workloads)
    for rows in measure_all(arguments):
        for row in rows:
            missing.discard(row["workload"])
            cells = ["" if row[key] is None else format(row[key], style) for key, style in COLUMNS.values()]
            print(json.dumps(row | setting) if arguments.json else table_line(cells), flush=True)
    if missing:
        raise SystemExit(f"Not timed: {', '.join(sorted(missing))}")


if __name__ == "__main__":
    main()
