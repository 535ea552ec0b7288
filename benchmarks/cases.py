"""What a benchmark runs: a module and its inputs."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

Case = tuple[nn.Module, tuple[Tensor, ...]]
MakeCase = Callable[[torch.dtype], Case]


class Calling(nn.Module):
    """`call(model, *inputs)` as a module, for a model with keywords or several results."""

    def __init__(self, model: nn.Module, call: Callable[..., object]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs: Tensor) -> object:
        return self.call(self.model, *inputs)


def first_result(model: nn.Module) -> nn.Module:
    return Calling(model, lambda model, *inputs: model(*inputs)[0])


def with_settled_norms(model: nn.Module, *shape: int) -> nn.Module:
    """Batch norms with their first statistics would let activations leave float16's range, at either end."""
    model.train()
    with torch.no_grad():
        for _ in range(12):
            model(torch.randn(4, *shape))
    return model.eval()


def images(batch: int, side: int, dtype: torch.dtype, channels: int = 3) -> Tensor:
    return torch.randn(batch, channels, side, side, dtype=dtype).contiguous(memory_format=torch.channels_last)


def on_images(model: nn.Module, batch: int, dtype: torch.dtype, side: int) -> Case:
    model = with_settled_norms(model, 3, 96, 96).to(dtype)
    return model.to(memory_format=torch.channels_last), (images(batch, side, dtype),)  # type: ignore[call-overload]


def padded_text(batch: int, tokens: int) -> tuple[Tensor, Tensor]:
    """Token ids and their mask. The last few of each sequence are padding."""
    ids = torch.randint(1000, 30000, (batch, tokens))
    mask = torch.ones_like(ids)
    mask[:, max(tokens - 5, 1) :] = 0
    return ids, mask
