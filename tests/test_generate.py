"""The example that runs Hugging Face's generate() on a compiled decoder."""

from __future__ import annotations

import pytest
import torch

from architectures import random_tokens, toy
from examples.python.generate import compile_for_generation
from support import Target


def test_generate_returns_eager_tokens(default_target: Target) -> None:
    if not default_target.can_run:
        pytest.skip("no GPU")
    model = toy("AutoModelForCausalLM", "llama", num_key_value_heads=2, initializer_range=0.3)
    model = model.to(default_target.device).eval()

    def generate(tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return model.generate(tokens, attention_mask=mask, min_new_tokens=12, max_new_tokens=12)

    # The later prompts find the cache full of an earlier one's keys.
    prompts = []
    for length, padding in [(9, 4), (5, 0), (1, 0)]:
        mask = (torch.arange(length) >= torch.tensor([[0], [padding]])).long()
        prompts.append((random_tokens(2, length).to(default_target.device), mask.to(default_target.device)))
    expected = [generate(*prompt) for prompt in prompts]

    compile_for_generation(model, batch=2, capacity=24)
    for prompt, tokens in zip(prompts, expected, strict=True):
        assert torch.equal(generate(*prompt), tokens)
    with pytest.raises(ValueError, match="holds 24 tokens"):
        generate(*(each.repeat(1, 2) for each in prompts[0]))
