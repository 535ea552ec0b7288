"""Small models that the tests of the fronts share."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

WIDTH = 128
VOCABULARY = 50


class Encoder(nn.Module):
    """One transformer layer, so it has a step of every kind."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, ids: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
        x = self.embed(ids) + extra
        heads = [
            each(x).unflatten(-1, (2, -1)).transpose(1, 2) for each in (self.query, self.key, self.value)
        ]
        mixed = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        hidden = self.norm(x + F.gelu(self.out(mixed)))
        return hidden, hidden.float().mean(dim=1)


def encoder(dtype: torch.dtype = torch.float16) -> Encoder:
    return Encoder().to(dtype).eval()


def encoder_inputs(
    batch: int = 2, length: int = 24, dtype: torch.dtype = torch.float16, device: str = "cpu"
) -> tuple[Tensor, Tensor]:
    ids = torch.randint(0, VOCABULARY, (batch, length), device=device)
    return ids, torch.randn(batch, length, WIDTH, dtype=dtype, device=device)


_SIZES = {0: Dim("batch", min=1, max=8), 1: Dim("length", min=1, max=256)}
ENCODER_SHAPES = {"ids": _SIZES, "extra": _SIZES}


class Accumulator(nn.Module):
    """Adds each input to a buffer."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros(3, 5))
        self.register_buffer("scale", torch.full((5,), 2.0), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        self.total.add_(x * self.scale)
        return self.total


@torch.library.custom_op("castiron_tests::mystery", mutates_args=())
def mystery(x: Tensor) -> Tensor:
    """An op that Castiron cannot know."""
    return x + 1


mystery.register_fake(torch.empty_like)
