"""Builds models of transformers, timm, torchvision and diffusers with seeded weights, and inputs for them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pytest
import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim
from torch.utils import _pytree as pytree

from support import Call, Target, check

VOCABULARY = 100
BATCH = {0: Dim.DYNAMIC}
TOKENS = BATCH | {1: Dim.DYNAMIC}


@dataclass
class Case:
    model: nn.Module
    calls: list[Call]
    dynamic_shapes: Any = None

    def cast(self, dtype: torch.dtype) -> Case:
        def convert(tensor: Tensor) -> Tensor:
            return tensor.to(dtype) if tensor.is_floating_point() else tensor

        calls = [
            Call(*pytree.tree_map_only(Tensor, convert, (each.args, each.kwargs))) for each in self.calls
        ]
        return Case(self.model.to(dtype).eval(), calls, self.dynamic_shapes)

    def check(self, target: Target, dtype: torch.dtype = torch.float32) -> None:
        case = self.cast(dtype)
        check(target, case.model, *case.calls, dynamic_shapes=case.dynamic_shapes)

    @torch.no_grad()
    def roughened(self) -> Case:
        """Moves the weights off the zeros and ones that they start at, which would hide mistakes."""
        for parameter in self.model.parameters():
            if parameter.numel() == 1 or parameter.std() == 0:
                parameter.add_(torch.randn_like(parameter), alpha=0.1 if parameter.dim() < 2 else 0.02)
        self.model.eval()
        norms = [each for each in self.model.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
        for norm in norms:
            norm.momentum = None  # so that the running statistics become those of the first call
            norm.train()
        if norms:
            self.model(*self.calls[0].args, **self.calls[0].kwargs)
        return self


def configured(auto_class: str, model_type: str, **settings: Any) -> nn.Module:
    config = transformers.AutoConfig.for_model(model_type, **settings)
    return getattr(transformers, auto_class).from_config(config)


def without_cache(model: nn.Module) -> nn.Module:
    """Export cannot return a DynamicCache."""
    for part in model.modules():
        if isinstance(part, transformers.PreTrainedModel):
            part.config.use_cache = False
    return model


def padded_tokens(batch: int, length: int) -> dict[str, Tensor]:
    lengths = torch.randint(1, length + 1, (batch, 1))
    lengths[0] = length
    return {
        "input_ids": random_tokens(batch, length),
        "attention_mask": (torch.arange(length) < lengths).long(),
    }


def random_tokens(batch: int, length: int) -> Tensor:
    return torch.randint(3, VOCABULARY, (batch, length))


def on_text(model: nn.Module) -> Case:
    calls = [Call(kwargs=padded_tokens(batch, length)) for batch, length in [(2, 17), (3, 40)]]
    return Case(without_cache(model), calls, {"input_ids": TOKENS, "attention_mask": TOKENS})


def on_text_pairs(model: nn.Module) -> Case:
    calls = [
        Call(kwargs=padded_tokens(batch, length) | {"decoder_input_ids": random_tokens(batch, decoded)})
        for batch, length, decoded in [(2, 17, 6), (3, 40, 11)]
    ]
    sizes = {"input_ids": TOKENS, "attention_mask": TOKENS, "decoder_input_ids": TOKENS}
    return Case(without_cache(model), calls, sizes)


def on_spectrograms(model: nn.Module) -> Case:
    shape = model.config.num_mel_bins, 2 * model.config.max_source_positions
    calls = [
        Call(
            kwargs={
                "input_features": torch.randn(batch, *shape),
                "decoder_input_ids": random_tokens(batch, n),
            }
        )
        for batch, n in [(2, 6), (1, 11)]
    ]
    return Case(without_cache(model), calls, {"input_features": BATCH, "decoder_input_ids": TOKENS})


def on_samples(model: nn.Module, *shape: int) -> Case:
    """For a model of one float tensor, such as a batch of images."""
    return Case(model, [Call((torch.randn(batch, *shape),)) for batch in (4, 3)], (BATCH,))


def on_images(model: nn.Module, side: int = 64) -> Case:
    return on_samples(model, 3, side, side)


def diffusion_unet(width: int, side: int) -> Case:
    model = pytest.importorskip("diffusers").UNet2DConditionModel(
        block_out_channels=(width, 2 * width),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=32,
        attention_head_dim=4,
        norm_num_groups=8,
    )
    calls = [
        Call(
            (torch.randn(batch, 4, side, side), torch.randint(0, 1000, (batch,)), torch.randn(batch, 7, 32)),
            {"return_dict": False},
        )
        for batch in (2, 3)
    ]
    return Case(model, calls, (BATCH, BATCH, BATCH, None))


def toy(auto_class: str, model_type: str, **settings: Any) -> nn.Module:
    """A small transformer. Configurations that name these sizes otherwise have aliases for them."""
    sizes = {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 96,
        "vocab_size": VOCABULARY,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return configured(auto_class, model_type, **(sizes | settings))


def toy_decoder(model_type: str, **settings: Any) -> Case:
    return on_text(toy("AutoModelForCausalLM", model_type, **settings))


def toy_encoder(model_type: str, **settings: Any) -> Case:
    return on_text(toy("AutoModel", model_type, **settings))
