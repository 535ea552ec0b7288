"""The decoder of the Llama workloads."""

from __future__ import annotations

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class DecoderLayer(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, batch: int, context: int) -> None:
        super().__init__()
        width, inner, kv = 2048, 8192, 512
        linear = partial(nn.Linear, bias=False)
        self.norm1, self.norm2 = nn.RMSNorm(width, eps=1e-5), nn.RMSNorm(width, eps=1e-5)
        self.q, self.k, self.v = linear(width, width), linear(width, kv), linear(width, kv)
        self.o = linear(width, width)
        self.gate, self.up, self.down = linear(width, inner), linear(width, inner), linear(inner, width)
        self.register_buffer("keys", torch.randn(batch, 8, context, 64))
        self.register_buffer("values", torch.randn(batch, 8, context, 64))

    def forward(self, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, mask: Tensor) -> Tensor:
        def heads(t: Tensor) -> Tensor:
            return torch.unflatten(t, -1, (-1, 64)).transpose(1, 2)

        def rotate(t: Tensor) -> Tensor:
            return t * cos + torch.cat((-t[..., 32:], t[..., :32]), dim=-1) * sin

        h = self.norm1(x)
        self.keys.index_copy_(2, positions, rotate(heads(self.k(h))))
        self.values.index_copy_(2, positions, heads(self.v(h)))
        mixed = F.scaled_dot_product_attention(
            rotate(heads(self.q(h))), self.keys, self.values, mask, enable_gqa=True
        )
        attended: Tensor = self.o(mixed.transpose(1, 2).flatten(2))
        x = x + attended
        h = self.norm2(x)
        update: Tensor = self.down(F.silu(self.gate(h)) * self.up(h))
        return x + update


class Decoder(nn.Module):
    """Llama-3.2-1B's shapes, with a KV cache that each call updates in place."""

    cos: Tensor
    sin: Tensor

    def __init__(self, batch: int, context: int, depth: int = 16) -> None:
        super().__init__()
        self.embed = nn.Embedding(128256, 2048)
        nn.init.normal_(self.embed.weight, std=0.02)
        self.layers = nn.ModuleList(DecoderLayer(batch, context) for _ in range(depth))
        self.norm = nn.RMSNorm(2048, eps=1e-5)
        angles = torch.outer(torch.arange(context), 5e5 ** (-torch.arange(32) / 32)).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        mask = torch.arange(self.cos.shape[0], device=ids.device) <= positions[:, None]
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x, positions, self.cos[positions], self.sin[positions], mask)
        return F.linear(self.norm(x[:, -1]), self.embed.weight)
