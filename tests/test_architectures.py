"""One small model of each major kind. `make models` runs them at full size, and many more."""

from __future__ import annotations

from collections.abc import Callable

import pytest
import torch
import torchvision

from architectures import (
    Case,
    configured,
    diffusion_unet,
    on_images,
    on_spectrograms,
    on_text_pairs,
    toy,
    toy_decoder,
)
from support import Target


def whisper() -> Case:
    settings = {
        "decoder_layers": 1,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 96,
        "decoder_ffn_dim": 96,
        "max_source_positions": 24,
        "decoder_start_token_id": 1,
    }
    return on_spectrograms(toy("AutoModelForSpeechSeq2Seq", "whisper", num_hidden_layers=1, **settings))


def resnet() -> Case:
    settings = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 1]}
    return on_images(configured("AutoModel", "resnet", **settings), 32)


def mobilenet() -> Case:
    blocks = [[1, 16, 1, 1], [6, 24, 2, 2]]
    return on_images(torchvision.models.mobilenet_v2(inverted_residual_setting=blocks), 32)


CASES: dict[str, Callable[[], Case]] = {
    "gpt2": lambda: toy_decoder("gpt2", num_hidden_layers=1),
    "llama": lambda: toy_decoder("llama", num_hidden_layers=1, num_key_value_heads=2),
    "t5": lambda: on_text_pairs(
        toy("AutoModelForSeq2SeqLM", "t5", num_hidden_layers=1, num_decoder_layers=1, d_kv=16, d_ff=96)
    ),
    "whisper": whisper,
    "vit": lambda: on_images(toy("AutoModel", "vit", num_hidden_layers=1, image_size=32, patch_size=8), 32),
    "resnet": resnet,
    "mobilenet": mobilenet,
    "unet": lambda: diffusion_unet(width=16, side=8),
}


@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(cpu_target: Target, name: str) -> None:
    CASES[name]().roughened().check(cpu_target)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU: `make models` builds these for each GPU")
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(gpu_target: Target, name: str) -> None:
    CASES[name]().roughened().check(gpu_target, torch.float16)
