"""The attention kernels beside cuDNN's and PyTorch's flash attention, in microseconds an attention.

python -m benchmarks.attention
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import castiron
from benchmarks.contenders import prepare_peers
from benchmarks.timing import Call, hardware, time_calls

Operands = list[tuple[Tensor, ...]]


@dataclass
class Case:
    batch: int
    heads: int
    queries: int
    keys: int
    width: int
    mask: str = "none"  # or "causal", "padding" or "bias"
    visible: int = 0  # keys before the padding
    heads_in_group: int = 1

    def operations(self) -> float:
        keys = {"causal": self.keys / 2, "padding": self.visible}.get(self.mask, self.keys)
        return 4 * self.batch * self.heads * self.queries * keys * self.width


CASES = [
    Case(1, 12, 128, 128, 64, "padding", 123),
    Case(8, 12, 128, 128, 64, "padding", 123),
    Case(32, 12, 197, 197, 64),
    Case(32, 12, 384, 384, 64, "padding", 379),
    Case(16, 12, 512, 512, 64, "bias"),
    Case(1, 32, 512, 512, 64, "causal", heads_in_group=4),
    Case(2, 32, 8192, 8192, 64, "causal"),
    Case(2, 16, 8192, 8192, 128),
    Case(2, 16, 8192, 8192, 128, "causal"),
    Case(2, 8, 8192, 8192, 256),
    Case(1, 32, 1, 1024, 64, "padding", 513, heads_in_group=4),
    Case(1, 32, 1, 8192, 128, "padding", 1000, heads_in_group=4),
    Case(1, 32, 1, 8192, 128, heads_in_group=4),
    Case(16, 32, 1, 8192, 128, "padding", 1000, heads_in_group=4),
    Case(16, 32, 1, 8192, 128, heads_in_group=4),
]


class Attentions(nn.Module):
    """Several in a row, each with operands of its own, which share a mask as a model's layers do."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.is_causal, self.is_grouped = case.mask == "causal", case.heads_in_group > 1

    def forward(self, operands: Operands, mask: Tensor | None) -> list[Tensor]:
        attend = partial(F.scaled_dot_product_attention, is_causal=self.is_causal, enable_gqa=self.is_grouped)
        return [attend(q, k, v, mask).transpose(1, 2) for q, k, v in operands]


def random_inputs(case: Case) -> tuple[Operands, Tensor | None]:
    def random(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.float16, device="cuda")

    q_shape = (case.batch, case.heads, case.queries, case.width)
    k_shape = (case.batch, case.heads // case.heads_in_group, case.keys, case.width)
    count = 2 if case.batch * case.keys > 15_000 else 12
    operands: Operands = [(random(*q_shape), random(*k_shape), random(*k_shape)) for _ in range(count)]
    if case.mask == "padding":
        return operands, (torch.arange(case.keys, device="cuda") < case.visible).repeat(case.batch, 1, 1, 1)
    return operands, random(1, case.heads, case.queries, case.keys) if case.mask == "bias" else None


def check_last_head(model: nn.Module, compiled: nn.Module, operands: Operands, mask: Tensor | None) -> None:
    """One head is all that fits in float64. Raises AssertionError if its error is over twice eager's."""
    head = [tuple(each[-1:, -1:].double() for each in operands[-1])]
    head_mask = None if mask is None else mask[-1:, -1:]
    if head_mask is not None and head_mask.is_floating_point():
        head_mask = head_mask.double()
    exact = model(head, head_mask)[0]
    ours, eager = ((each(operands, mask)[-1][-1:, :, -1:] - exact).norm() for each in (compiled, model))
    assert ours <= 2 * eager, f"the error is {ours / eager:.2f} times eager's"


def measure(case: Case) -> str:
    model, inputs = Attentions(case), random_inputs(case)
    compiled = castiron.compile(model, inputs, strict=True)
    check_last_head(model, compiled, *inputs)

    def as_graph(module: nn.Module) -> Call:
        return prepare_peers(module, inputs, ["eager-graph"])[0].call  # type: ignore[arg-type]

    calls = [as_graph(compiled)]
    takes_flash = inputs[1] is None
    for backend in [SDPBackend.CUDNN_ATTENTION, *([SDPBackend.FLASH_ATTENTION] if takes_flash else [])]:
        with sdpa_kernel(backend):
            calls.append(as_graph(model))
    ours, *peers = (1e3 * times.back_to_back_ms / len(inputs[0]) for times in time_calls(calls))

    heads = f"{case.heads}/{case.heads // case.heads_in_group}" if case.heads_in_group > 1 else case.heads
    sizes = f"{case.batch} x {heads} x {case.queries} x {case.keys} x {case.width}"
    mask = f"{case.visible} keys" if case.mask == "padding" else case.mask
    cells = [sizes, mask, f"{ours:.1f}", f"{case.operations() / ours / 1e6:.0f}"]
    cells += [f"{each:.1f}" for each in peers] + ([] if takes_flash else [""])
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("There is no GPU here.")
    torch.manual_seed(0)
    print(f"{hardware('cuda')}\n")
    print("| Batch x heads x queries x keys x width | Mask | Castiron | TFLOP/s | cuDNN | Flash |")
    print("|---|---|---|---|---|---|")
    for case in CASES:
        print(measure(case), flush=True)


if __name__ == "__main__":
    main()
