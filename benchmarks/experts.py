"""Times the experts' operators on a GPU, beside the best that PyTorch offers.

python -m benchmarks.experts [mlp] [wgrad] [recipes] [layer]
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from triton.testing import do_bench  # type: ignore[import-untyped]

import castiron
from benchmarks.timing import hardware
from castiron import ops

Operand = Tensor | ops.QuantizedTensor

# Rows, experts, width and inner width.
MLP_SIZES = [(16384, 16, 2048, 2048), (65536, 128, 2048, 768), (512, 128, 2048, 768)]
WGRAD_SIZES = (32768, 8, 4096, 7168)
LAYER_TOKENS = (64, 8192)
# Within a tenth of a second these matmuls reach the power limit, so each case gets the same start.
SECONDS_OF_REST = 0.25


def randn(*shape: int, scale: float = 1.0) -> Tensor:
    return (scale * torch.randn(shape, dtype=torch.bfloat16)).requires_grad_()


def counts_of(rows: int, experts: int, is_skewed: bool = False) -> Tensor:
    """When skewed, the busiest expert has about twenty times the rows of the idlest."""
    if not is_skewed:
        return torch.full((experts,), rows // experts)
    torch.manual_seed(0)
    shares = torch.linspace(0, 3, experts).exp()[torch.randperm(experts)]
    return torch.multinomial(shares, rows, replacement=True).bincount(minlength=experts)


def milliseconds(run: Callable[[], object]) -> float:
    """The median time on the GPU, with its L2 cache flushed between runs."""
    time.sleep(SECONDS_OF_REST)
    return float(do_bench(run, return_mode="median"))


def report(name: str, run: Callable[[], Tensor], inputs: Sequence[Tensor] = ()) -> None:
    with torch.no_grad():
        times = [milliseconds(run)]
    if inputs:
        gradient = torch.randn_like(run())
        times.append(milliseconds(lambda: torch.autograd.grad(run(), inputs, gradient)))
    print(f"  {name:36}{' / '.join(f'{each:.3f}' for each in times)}", flush=True)


def swiglu(inner: Tensor, probs: Tensor) -> Tensor:
    gate, up = inner.float().chunk(2, dim=-1)
    return (torch.nn.functional.silu(gate) * up * probs[:, None]).to(inner.dtype)


def mlp_inputs(rows: int, experts: int, width: int, inner: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    print(f"grouped MLP, {rows} rows, {experts} x {width} x {inner}: forward / with backward, ms")
    weights = randn(experts, 2 * inner, width, scale=0.02), randn(experts, width, inner, scale=0.02)
    return randn(rows, width), torch.rand(rows, requires_grad=True), *weights


def time_mlp(rows: int, experts: int, width: int, inner: int) -> None:
    x, probs, w1, w2 = inputs = mlp_inputs(rows, experts, width, inner)
    activate = torch.compile(swiglu, dynamic=False)

    def peer(ends: Tensor) -> Tensor:
        return torch._grouped_mm(activate(torch._grouped_mm(x, w1.mT, ends), probs), w2.mT, ends)

    for routing in ("even", "skewed"):
        counts = counts_of(rows, experts, routing == "skewed")
        report(f"Castiron, {routing}", partial(ops.grouped_mlp, x, counts, probs, w1, w2), inputs)
        report(f"PyTorch, {routing}", partial(peer, counts.cumsum(0).int()), inputs)


def time_mlps() -> None:
    for sizes in MLP_SIZES:
        time_mlp(*sizes)


def time_recipes() -> None:
    x, probs, w1, w2 = inputs = mlp_inputs(*MLP_SIZES[0])
    mlp = partial(ops.grouped_mlp, x, counts_of(len(x), len(w1)), probs, w1, w2)
    for recipe in (None, "mxfp8", "nvfp4"):
        report(recipe or "bfloat16", partial(mlp, recipe=recipe), inputs)
    biases = randn(*w1.shape[:2]), randn(*w2.shape[:2])
    report("bfloat16 with biases", partial(mlp, *biases), inputs + biases)
    gpt_oss = partial(mlp, *biases, activation="geglu", glu_interleave_size=1)
    report("bfloat16, as in gpt-oss", gpt_oss, inputs + biases)
    lists = [[matrix.detach().clone().requires_grad_() for matrix in stack] for stack in (w1, w2)]
    report(
        "bfloat16, lists of weights",
        partial(ops.grouped_mlp, *mlp.args[:3], *lists),
        [x, probs, *lists[0], *lists[1]],
    )
    with ops.portable():
        report("bfloat16, portable path", mlp, inputs)


def in_format(a: Tensor, b: Tensor, format: str | None) -> tuple[Operand, Operand]:
    return (a, b) if format is None else (ops.quantize(a, format, dim=1), ops.quantize(b, format, dim=0))


def time_wgrad() -> None:
    rows, experts, m, n = WGRAD_SIZES
    print(f"wgrad, {rows} rows, {experts} x {m} x {n}: ms")
    a, b, ends = randn(rows, m).T, randn(rows, n), counts_of(rows, experts).cumsum(0).int()
    skewed_ends = counts_of(rows, experts, is_skewed=True).cumsum(0).int()
    report("PyTorch, bfloat16", partial(torch._grouped_mm, a, b, ends))
    for format in (None, "mxfp8", "mxfp4", "nvfp4"):
        run = partial(ops.grouped_wgrad, *in_format(a, b, format))
        report(f"Castiron, {format or 'bfloat16'}", partial(run, ends))
        report(f"Castiron, {format or 'bfloat16'}, skewed", partial(run, skewed_ends))
    operands = in_format(a.contiguous(), b.T.contiguous().T, "mxfp8")
    report("Castiron, mxfp8, tokens innermost", partial(ops.grouped_wgrad, *operands, ends))


def time_layer() -> None:
    from transformers import Qwen3MoeConfig
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

    config = Qwen3MoeConfig()  # Qwen3-30B-A3B's sizes
    config._experts_implementation = "grouped_mm"
    layer = Qwen3MoeSparseMoeBlock(config).bfloat16().eval()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    for tokens in LAYER_TOKENS:
        print(f"Qwen3-30B-A3B's mixture from transformers, {tokens} tokens: forward, ms")
        x = randn(1, tokens, config.hidden_size).detach()
        report("castiron.compile", partial(castiron.compile(layer, (x,), strict=True), x))
        report("eager", partial(layer, x))
        report("torch.compile", partial(torch.compile(layer, dynamic=False), x))


def main() -> None:
    suites = {"mlp": time_mlps, "wgrad": time_wgrad, "recipes": time_recipes, "layer": time_layer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"{', '.join(suites)}; by default, all")
    chosen = parser.parse_args().suites or list(suites)
    if unknown := set(chosen) - suites.keys():
        parser.error(f"there is no suite named {unknown.pop()}")
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    print(hardware("cuda"))
    torch.set_default_device("cuda")
    for name in chosen:
        suites[name]()


if __name__ == "__main__":
    main()
