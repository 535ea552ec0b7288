"""The models that speed is measured on. Weights are seeded and random: nothing is downloaded."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.cases import Case, MakeCase, first_result, on_images, padded_text
from benchmarks.decoder import Decoder
from benchmarks.single_ops import SINGLE_OPS
from benchmarks.wide_models import WIDE_MODELS


def bert(batch: int, tokens: int, half: torch.dtype, width: int = 768) -> Case:
    from transformers import BertConfig, BertModel

    inputs = padded_text(batch, tokens)
    config = BertConfig(hidden_size=width, num_attention_heads=width // 64, intermediate_size=4 * width)
    return first_result(BertModel(config, add_pooling_layer=False)).to(half), inputs


def vit(batch: int, half: torch.dtype) -> Case:
    from transformers import ViTConfig, ViTModel

    model = first_result(ViTModel(ViTConfig(), add_pooling_layer=False))
    return model.to(half), (torch.randn(batch, 3, 224, 224, dtype=half),)


def resnet50(batch: int, half: torch.dtype) -> Case:
    import torchvision  # type: ignore[import-untyped]

    return on_images(torchvision.models.resnet50(), batch, half, 224)


class GatedBlock(nn.Module):
    """fp32 norm and residual around an fp16 clamped-GLU MLP whose gate uses 0-d fp32 parameters."""

    def __init__(self, width: int = 768, inner: int = 2048) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * inner, bias=False, dtype=torch.float16)
        self.down = nn.Linear(inner, width, bias=False, dtype=torch.float16)
        self.slope = nn.Parameter(torch.tensor(1.702))
        self.shift = nn.Parameter(torch.tensor(1.0))

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up(self.norm(x).half()).chunk(2, dim=-1)
        gate, value = gate.clamp(max=7.0), value.clamp(-7.0, 7.0)
        update: Tensor = self.down(gate * (self.slope * gate).sigmoid() * (value + self.shift))
        return x + update


class InvertPose(nn.Module):
    """Inverts rigid 4x4 transforms; the fp16 translation is assigned into an fp32 result."""

    def forward(self, pose: Tensor) -> Tensor:
        back = pose[..., :3, :3].mT
        inverse = pose.new_zeros(pose.shape)
        inverse[..., :3, :3] = back
        inverse[..., :3, 3] = -(back.half() @ pose[..., :3, 3:].half())[..., 0]
        inverse[..., 3, 3] = 1.0
        return inverse


def gated_block(half: torch.dtype) -> Case:
    # Eager fp16 on a CPU would take minutes over the GPU's batch.
    batch, tokens = (2, 24) if torch.get_default_device().type == "cpu" else (30, 1680)
    return GatedBlock(), (torch.randn(batch, tokens, 768),)


def wide_gated_block(half: torch.dtype) -> Case:
    return GatedBlock(width=1024, inner=2752), (torch.randn(3, 200, 1024),)


def decoder(batch: int, tokens: int, start: int, half: torch.dtype) -> Case:
    model = Decoder(batch, context=1024).to(torch.bfloat16)
    return model, (torch.randint(0, 128256, (batch, tokens)), torch.arange(start, start + tokens))


WORKLOADS: dict[str, MakeCase] = {
    "bert-b1-s128": partial(bert, 1, 128),
    "bert-b8-s128": partial(bert, 8, 128),
    "bert-b32-s384": partial(bert, 32, 384),
    "vit-b1": partial(vit, 1),
    "vit-b32": partial(vit, 32),
    "resnet50-b1": partial(resnet50, 1),
    "resnet50-b32": partial(resnet50, 32),
    "llama1b-decode": partial(decoder, 1, 1, 512),
    "llama1b-prefill512": partial(decoder, 1, 512, 0),
    "gated-block": gated_block,
    "invert-pose": lambda half: (InvertPose(), (torch.randn(1, 5, 4, 4),)),
}

# Other sizes of the same models, to check that speed carries over.
OTHER_SIZES: dict[str, MakeCase] = {
    "bert-b3-s77": partial(bert, 3, 77),
    "bert-b3-s200": partial(bert, 3, 200),
    "bert-w1024-b3-s200": partial(bert, 3, 200, width=1024),
    "vit-b3": partial(vit, 3),
    "resnet50-b3": partial(resnet50, 3),
    "llama1b-decode-b3": partial(decoder, 3, 1, 200),
    "llama1b-prefill77": partial(decoder, 1, 77, 0),
    "llama1b-prefill200-b3": partial(decoder, 3, 200, 0),
    "gated-block-w1024": wide_gated_block,
}
ALL_WORKLOADS = WORKLOADS | OTHER_SIZES | WIDE_MODELS | SINGLE_OPS


def build(name: str, device: str = "cuda", half: torch.dtype = torch.float16) -> Case:
    """`half` is the dtype, except of the Llama decoder and the two small blocks, which fix their own."""
    torch.manual_seed(0)
    with torch.device(device):
        module, inputs = ALL_WORKLOADS[name](half)
    return module.eval().requires_grad_(False), inputs
