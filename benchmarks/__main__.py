"""Times Castiron and its peers in one run, after checking Castiron's result. Prints a Markdown table.

python -m benchmarks bert-b1-s128 gated-block --peers eager eager-graph inductor-graph
"""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import Any

import torch

from benchmarks.contenders import PEERS, prepare_castiron, prepare_peers
from benchmarks.timing import hardware, time_calls
from benchmarks.workloads import WORKLOADS, build

# Each column's heading, and the key and format of its values.
COLUMNS = {
    "Workload": ("workload", ""),
    "Contender": ("contender", ""),
    "Back to back, ms": ("back_to_back_ms", ".4f"),
    "Single call, ms": ("single_call_ms", ".4f"),
    "First result, s": ("first_result_s", ".2f"),
    "Error over eager's": ("error_ratio", ".2f"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all; the first on a CPU)"
    )
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: eager, and eager-graph on a GPU")
    parser.add_argument(
        "--dtype",
        choices=["float16", "bfloat16", "float32"],
        help="of BERT, ViT and ResNet (default: float16; float32 on a CPU)",
    )
    parser.add_argument("--portable", action="store_true", help="time Castiron's portable GPU path as well")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each row")
    arguments = parser.parse_args()

    on_gpu = arguments.device == "cuda"
    arguments.workloads = arguments.workloads or (list(WORKLOADS) if on_gpu else ["bert-b1-s128"])
    arguments.dtype = arguments.dtype or ("float16" if on_gpu else "float32")
    if arguments.peers is None:
        arguments.peers = ["eager", "eager-graph"] if on_gpu else ["eager"]

    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    if on_gpu and not torch.cuda.is_available():
        parser.error("there is no GPU here")
    if not on_gpu and (arguments.portable or any(peer.endswith("-graph") for peer in arguments.peers)):
        parser.error("--portable and the graph peers need a GPU")
    return arguments


def measure(workload: str, arguments: argparse.Namespace) -> list[dict[str, Any]]:
    model, inputs = build(workload, arguments.device, getattr(torch, arguments.dtype))
    contenders = [prepare_castiron(model, inputs, portable=False)]
    if arguments.portable:
        contenders.append(prepare_castiron(model, inputs, portable=True))
    contenders += prepare_peers(model, inputs, arguments.peers)

    return [
        {
            "workload": workload,
            "contender": contender.name,
            **asdict(times),
            "first_result_s": contender.first_result_s,
            "error_ratio": contender.error_ratio,
        }
        for contender, times in zip(contenders, time_calls([each.call for each in contenders]), strict=True)
    ]


def table_line(cells: list[str]) -> str:
    return "| " + " | ".join(cell.ljust(18) for cell in cells) + " |"


def main() -> None:
    arguments = parse_arguments()
    torch.set_grad_enabled(False)
    setting = {"hardware": hardware(arguments.device), "dtype": arguments.dtype}
    if not arguments.json:
        print(f"{setting['hardware']}; BERT, ViT and ResNet in {arguments.dtype}\n")
        print(table_line(list(COLUMNS)))
        print(table_line(["---"] * len(COLUMNS)))

    for workload in arguments.workloads:
        for row in measure(workload, arguments):
            cells = ["" if row[key] is None else format(row[key], style) for key, style in COLUMNS.values()]
            print(json.dumps(row | setting) if arguments.json else table_line(cells), flush=True)


if __name__ == "__main__":
    main()
