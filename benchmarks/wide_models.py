"""Architectures of every kind, at their published widths. Most transformers have only four layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.cases import (
    Calling,
    Case,
    MakeCase,
    first_result,
    images,
    on_images,
    padded_text,
    with_settled_norms,
)

LAYERS = 4
TOKENS = 256
QWEN: dict[str, Any] = {
    "hidden_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
SMALL_VOCABULARY: dict[str, Any] = {"vocab_size": 51000}


def transformer(model_type: str, **settings: Any) -> nn.Module:
    transformers = import_module("transformers")
    config = transformers.AutoConfig.for_model(model_type, use_cache=False, **settings)
    model: nn.Module = transformers.AutoModel.from_config(config)
    return model


def as_bfloat16(dtype: torch.dtype) -> torch.dtype:
    return torch.bfloat16 if dtype == torch.float16 else dtype


def on_text(model_type: str, batch: int, dtype: torch.dtype, **settings: Any) -> Case:
    model = transformer(model_type, num_hidden_layers=LAYERS, **settings).to(dtype)
    call = Calling(model, lambda model, ids, mask: model(input_ids=ids, attention_mask=mask)[0])
    return call, padded_text(batch, TOKENS)


def mixture_of_experts(batch: int, dtype: torch.dtype) -> Case:
    """PyTorch's grouped matmul is fast only in bfloat16."""
    return on_text("qwen3_moe", batch, as_bfloat16(dtype), num_experts=32, **QWEN, **SMALL_VOCABULARY)


def t5(batch: int, dtype: torch.dtype) -> Case:
    def translate(model: nn.Module, ids: Tensor, mask: Tensor) -> Any:
        return model(input_ids=ids, attention_mask=mask, decoder_input_ids=ids[:, :64])[0]

    # In float16, T5 reads its activations on the host to see if they need clamping.
    model = transformer("t5", num_layers=LAYERS).to(as_bfloat16(dtype))
    return Calling(model, translate), padded_text(batch, TOKENS)


def classifier(name: str, batch: int, dtype: torch.dtype, **settings: Any) -> Case:
    return on_images(import_module("torchvision").models.get_model(name, **settings), batch, dtype, 224)


def vision_transformer(model_type: str, side: int, batch: int, dtype: torch.dtype, **settings: Any) -> Case:
    return first_result(transformer(model_type, **settings)).to(dtype), (images(batch, side, dtype),)


def deeplab(batch: int, dtype: torch.dtype) -> Case:
    model = import_module("torchvision").models.get_model("deeplabv3_resnet50", weights_backbone=None)
    return on_images(Calling(model, lambda model, x: model(x)["out"]), batch, dtype, 384)


def detector(name: str, batch: int, dtype: torch.dtype) -> Case:
    """Up to the scores and boxes of all anchors, since choosing among them is Python."""

    def detect(model: Any, x: Tensor) -> Any:
        return model.head(list(model.backbone(x).values()))

    model = import_module("torchvision").models.get_model(name, weights_backbone=None, num_classes=80)
    return on_images(Calling(model, detect), batch, dtype, 512)


def video_resnet(batch: int, dtype: torch.dtype) -> Case:
    model = with_settled_norms(import_module("torchvision").models.get_model("r3d_18"), 3, 4, 32, 32)
    return model.to(dtype), (torch.randn(batch, 3, 16, 112, 112, dtype=dtype),)


def whisper_encoder(batch: int, dtype: torch.dtype) -> Case:
    sizes = {"d_model": 512, "encoder_attention_heads": 8, "decoder_attention_heads": 8}
    model = transformer("whisper", encoder_layers=LAYERS, encoder_ffn_dim=2048, **sizes)
    encoder = first_result(model.get_submodule("encoder"))
    return encoder.to(dtype), (torch.randn(batch, 80, 3000, dtype=dtype),)


def on_speech(model_type: str, batch: int, dtype: torch.dtype) -> Case:
    model = first_result(transformer(model_type, num_hidden_layers=LAYERS))
    return model.to(dtype), (torch.randn(batch, 5 * 16000, dtype=dtype),)


def vocoder(batch: int, dtype: torch.dtype) -> Case:
    transformers = import_module("transformers")
    model = transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig(initializer_range=0.03))
    return model.to(dtype), (torch.randn(batch, 200, 80, dtype=dtype),)


def diffusion_unet(batch: int, dtype: torch.dtype) -> Case:
    model = import_module("diffusers").UNet2DConditionModel(
        block_out_channels=(320, 640),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=768,
    )
    steps, prompts = torch.randint(0, 1000, (batch,)), torch.randn(batch, 77, 768, dtype=dtype)
    return first_result(model).to(dtype), (images(batch, 64, dtype, channels=4), steps, prompts)


def diffusion_decoder(batch: int, dtype: torch.dtype) -> Case:
    model = import_module("diffusers").AutoencoderKL(
        block_out_channels=(128, 256, 512),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
    )
    return model.decoder.to(dtype), (images(batch, 32, dtype, channels=4),)


def diffusion_transformer(batch: int, dtype: torch.dtype) -> Case:
    model = first_result(import_module("diffusers").DiTTransformer2DModel(num_layers=LAYERS))
    steps, labels = torch.randint(0, 1000, (2, batch))
    return model.to(dtype), (images(batch, 32, dtype, channels=4), steps, labels)


def recurrent(layer: type[nn.Module], batch: int, dtype: torch.dtype, **settings: Any) -> Case:
    model = first_result(layer(256, 512, num_layers=2, batch_first=True, **settings))
    return model.to(dtype), (torch.randn(batch, 64, 256, dtype=dtype),)


# What makes each, and its large batch. The small one is 1.
ARCHITECTURES: dict[str, tuple[Callable[[int, torch.dtype], Case], int]] = {
    "deberta": (
        partial(
            on_text,
            "deberta-v2",
            hidden_size=768,
            num_attention_heads=12,
            intermediate_size=3072,
            relative_attention=True,
            position_buckets=256,
            pos_att_type=["p2c", "c2p"],
            **SMALL_VOCABULARY,
        ),
        32,
    ),
    "modernbert": (partial(on_text, "modernbert"), 32),
    "t5": (t5, 32),
    "gpt2": (partial(on_text, "gpt2"), 32),
    "qwen3": (partial(on_text, "qwen3", intermediate_size=3072, **QWEN, **SMALL_VOCABULARY), 32),
    "gemma2": (partial(on_text, "gemma2", **SMALL_VOCABULARY), 16),
    "qwen3-moe": (mixture_of_experts, 16),
    "swin": (partial(vision_transformer, "swin", 224), 32),
    "segformer": (partial(vision_transformer, "segformer", 512), 16),
    "mobilenet-v3": (partial(classifier, "mobilenet_v3_large"), 64),
    "efficientnet": (partial(classifier, "efficientnet_b0"), 64),
    "convnext": (partial(classifier, "convnext_tiny", layer_scale=0.5), 32),
    "resnext": (partial(classifier, "resnext50_32x4d"), 32),
    "densenet": (partial(classifier, "densenet121"), 32),
    "video-resnet": (video_resnet, 8),
    "deeplab": (deeplab, 8),
    "retinanet": (partial(detector, "retinanet_resnet50_fpn_v2"), 8),
    "whisper": (whisper_encoder, 8),
    "wav2vec2": (partial(on_speech, "wav2vec2"), 8),
    "hifigan": (vocoder, 8),
    "unet": (diffusion_unet, 4),
    "vae-decoder": (diffusion_decoder, 8),
    "dit": (diffusion_transformer, 32),
    "lstm": (partial(recurrent, nn.LSTM), 64),
    "gru": (partial(recurrent, nn.GRU, bidirectional=True), 64),
}

WIDE_MODELS: dict[str, MakeCase] = {
    f"{name}-b{batch}": partial(make, batch)
    for name, (make, large_batch) in ARCHITECTURES.items()
    for batch in (1, large_batch)
}
