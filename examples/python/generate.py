"""Runs Hugging Face's generate() on a compiled decoder whose static cache lives in the engine."""

from __future__ import annotations

import argparse
import functools
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim
from transformers.modeling_outputs import CausalLMOutputWithPast

import castiron


class CachedDecoder(nn.Module):
    """Gives the next token's logits. The cache's tensors are buffers, so the engine updates them in place."""

    def __init__(self, model: Any, batch: int, capacity: int) -> None:
        super().__init__()
        self.model = model
        self.cache: Any = transformers.StaticCache(model.config, max_cache_len=capacity)
        with torch.no_grad():  # the first call allocates the cache
            model(torch.zeros(batch, 1, dtype=torch.long, device=model.device), past_key_values=self.cache)
        if any(self.cache.is_sliding):
            raise ValueError("a sliding cache keeps its length in Python, where export cannot follow it")
        for number, layer in enumerate(self.cache.layers):
            for name in ("keys", "values"):
                self.register_buffer(f"{name}_{number}", getattr(layer, name), persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor, mask: Tensor, cached: Tensor) -> Tensor:
        for layer in self.cache.layers:
            layer.cumulative_length = cached.clone()  # which the layer adds to in place
        logits: Tensor = self.model(
            tokens, attention_mask=mask, position_ids=positions, past_key_values=self.cache, logits_to_keep=1
        ).logits
        return logits


def compile_for_generation(model: Any, batch: int, capacity: int) -> None:
    """Makes `model.generate` run on Castiron, for `batch` sequences of up to `capacity` tokens.

    Greedy search and sampling work. Beam search would have to reorder the cache.
    """
    decoder = CachedDecoder(model, batch, capacity)

    def example(tokens: int) -> tuple[Tensor, ...]:
        shapes = [(batch, tokens), (batch, tokens), (batch, capacity), ()]
        return tuple(torch.zeros(shape, dtype=torch.long, device=model.device) for shape in shapes)

    # Nearly all calls have one token, so those get an engine of their own, tuned for exactly that.
    step = castiron.compile(decoder, example(1), strict=True)
    length = {1: Dim.DYNAMIC}
    prefill = castiron.compile(
        decoder, example(2), dynamic_shapes=(length, length, None, None), strict=True, share=step
    )
    for buffer in decoder.buffers(recurse=False):
        # The engines have their own cache, but PyTorch's last export would keep this one alive.
        buffer.data = buffer.new_empty(0)

    @functools.wraps(model.forward)  # generate() reads the signature
    def forward(input_ids: Tensor, position_ids: Tensor, attention_mask: Tensor, **others: Any) -> Any:
        seen = attention_mask.shape[1]
        if seen > capacity:
            raise ValueError(f"the cache holds {capacity} tokens, but the sequence has {seen}")
        mask = nn.functional.pad(attention_mask, (0, capacity - seen))
        engine = step if input_ids.shape[1] == 1 else prefill
        logits = engine(input_ids, position_ids, mask, mask.new_full((), seen - input_ids.shape[1]))
        return CausalLMOutputWithPast(logits=logits, past_key_values=others.get("past_key_values"))

    model.forward = forward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="To season a cast iron pan,")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    prompt = tokenizer(arguments.prompt, return_tensors="pt").to(device)

    expected = model.to(device).generate(**prompt, max_new_tokens=32, do_sample=False)
    compile_for_generation(model, batch=1, capacity=256)
    tokens = model.generate(**prompt, max_new_tokens=32, do_sample=False)

    print(tokenizer.decode(tokens[0]))
    if not torch.equal(tokens, expected):
        raise SystemExit("These tokens differ from eager PyTorch's.")
    print("These are eager PyTorch's tokens.")


if __name__ == "__main__":
    main()
