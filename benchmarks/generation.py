"""Hugging Face's generate() on a seeded Llama-3-8B with a static cache: the time of each further token.

python -m benchmarks.generation castiron --batches 1 16
"""

from __future__ import annotations

import argparse
import gc
import statistics
import time
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import Tensor

from benchmarks.timing import hardware, synchronize
from castiron._accuracy import Widen
from examples.python.generate import compile_for_generation

CAPACITY = 8192
NEW_TOKENS = 32
# A float64 run holds all of its attention's scores.
LONGEST_CHECKED_PROMPT = 2048


def llama_8b() -> Any:
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=CAPACITY,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


class Stopwatch(list[float]):
    """A streamer: generate() gives it the prompt, and then each token once that has reached the host."""

    def put(self, tokens: Tensor) -> None:
        self.append(1e3 * time.perf_counter())

    def end(self) -> None:
        pass


def generate(model: Any, prompt: Tensor, **options: Any) -> Any:
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), **lengths, **options)


def error_ratio(model: Any, prompt: Tensor, **options: Any) -> float:
    """Of the logits from which the last sequence's tokens were chosen. Raises AssertionError above 2."""
    result = generate(model, prompt, return_dict_in_generate=True, output_logits=True, **options)
    logits, tokens = torch.stack(result.logits)[:, -1], result.sequences[-1:, :-1]
    del result

    def uncompiled() -> Any:
        return type(model).forward(model, tokens, logits_to_keep=NEW_TOKENS, use_cache=False).logits[0]

    with Widen():
        exact = uncompiled()
    ratio: float = ((logits - exact).norm() / (uncompiled() - exact).norm()).item()
    assert ratio <= 2, f"the logits' error is {ratio:.2f} times eager's"
    return ratio


def measure(model: Any, contender: str, batch: int, prompts: list[int]) -> None:
    start = time.perf_counter()
    if contender == "castiron":
        compile_for_generation(model, batch, CAPACITY)
        options = {}
    else:
        config = transformers.CompileConfig(mode="reduce-overhead", dynamic=False)
        options = {"cache_implementation": "static", "max_cache_len": CAPACITY, "compile_config": config}
    generate(model, torch.ones(batch, 8, dtype=torch.long, device=model.device), **options)
    print(f"Batch {batch}: ready in {time.perf_counter() - start:.0f} s\n")

    print("| Prompt | First token, ms | Each further, ms | Error over eager's |\n|---|---|---|---|")
    for length in prompts:
        prompt = torch.randint(model.config.vocab_size, (batch, length), device=model.device)
        checked = length <= LONGEST_CHECKED_PROMPT
        ratio = f"{error_ratio(model, prompt, **options):.2f}" if checked else ""
        synchronize()
        stopwatch = Stopwatch()
        generate(model, prompt, streamer=stopwatch, **options)
        first, *further = (after - before for before, after in pairwise(stopwatch))
        print(f"| {length} | {first:.0f} | {statistics.median(further):.2f} | {ratio} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.generation", description=__doc__)
    parser.add_argument("contender", choices=["castiron", "reduce-overhead"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--prompts", nargs="+", type=int, default=[128, 2048, 8000], help="their lengths")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU here")

    torch.set_grad_enabled(False)
    print(hardware("cuda"))
    for batch in arguments.batches:
        measure(llama_8b(), arguments.contender, batch, arguments.prompts)
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
