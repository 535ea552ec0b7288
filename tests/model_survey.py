"""Many architectures at toy size, with dynamic batches and lengths. `make models` runs these.

To widen the survey, add new ones at the end. One that fails shows a kind of fault to fix, not a case to tune.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import nn
from torchvision import models

from architectures import (
    BATCH,
    Case,
    configured,
    on_images,
    on_samples,
    on_text,
    on_text_pairs,
    random_tokens,
    toy,
    toy_decoder,
    toy_encoder,
    without_cache,
)
from support import Call, Target


def timm_model(name: str, side: int = 64, **settings: Any) -> Case:
    return on_images(pytest.importorskip("timm").create_model(name, num_classes=200, **settings), side)


def vision_model(model_type: str, side: int = 64, **settings: Any) -> Case:
    return on_images(configured("AutoModel", model_type, image_size=side, **settings), side)


def toy_translator(model_type: str, **settings: Any) -> Case:
    decoder = {
        "decoder_layers": 2,
        "decoder_attention_heads": 4,
        "encoder_ffn_dim": 96,
        "decoder_ffn_dim": 96,
    }
    return on_text_pairs(toy("AutoModelForSeq2SeqLM", model_type, **decoder, **settings))


def toy_listener(model_type: str, **settings: Any) -> Case:
    convolutions = {"conv_dim": [32] * 3, "conv_stride": [5, 2, 2], "conv_kernel": [10, 3, 2]}
    return on_samples(toy("AutoModel", model_type, **convolutions, **settings), 800)


def on_fixed_text(model: nn.Module) -> Case:
    """For a model that loops over its tokens in Python."""
    return Case(without_cache(model), [Call((random_tokens(batch, 8),)) for batch in (2, 3)], (BATCH,))


GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
LATENT_EXPERTS = {
    "n_routed_experts": 8,
    "n_group": 2,
    "topk_group": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "first_k_dense_replace": 1,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
}

SURVEY: dict[str, Callable[[], Case]] = {
    "roberta": lambda: toy_encoder("roberta"),
    "deberta-v2": lambda: toy_encoder(
        "deberta-v2", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
    ),
    "bart": lambda: toy_translator("bart"),
    "qwen3": lambda: toy_decoder("qwen3", **GROUPED),
    "gemma2": lambda: toy_decoder("gemma2", sliding_window=8, **GROUPED),
    "mixtral": lambda: toy_decoder("mixtral", num_local_experts=4, **GROUPED),
    "bloom": lambda: toy_decoder("bloom"),
    "gpt-neox": lambda: toy_decoder("gpt_neox"),
    "wav2vec2": lambda: toy_listener("wav2vec2"),
    "swin": lambda: vision_model("swin", embed_dim=32, depths=[2, 2], num_heads=[2, 4], window_size=4),
    "dinov2, resized": lambda: on_images(toy("AutoModel", "dinov2", image_size=56), 84),
    "convnext": lambda: timm_model("convnext_atto", depths=(1, 1, 1, 1)),
    "efficientnet": lambda: timm_model("tf_efficientnet_lite0"),
    "nfnet": lambda: timm_model("test_nfnet"),
    "mlp-mixer": lambda: timm_model("mixer_s16_224", img_size=64),
    "poolformer": lambda: timm_model("poolformer_s12"),
    "densenet": lambda: on_images(models.DenseNet(8, (6, 2), 16)),
    "shufflenet": lambda: on_images(models.ShuffleNetV2([2, 2, 2], [24, 48, 96, 192, 256])),
    "lraspp": lambda: on_images(models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)),
    "squeezenet": lambda: on_images(models.squeezenet1_1()),
    "phi3": lambda: toy_decoder("phi3"),
    "falcon": lambda: toy_decoder("falcon"),
    "gptj": lambda: toy_decoder("gptj", rotary_dim=8),
    "opt": lambda: toy_decoder("opt", ffn_dim=96, word_embed_proj_dim=32),
    "modernbert": lambda: toy_encoder("modernbert", local_attention=8, cls_token_id=1, sep_token_id=2),
    "mpnet": lambda: toy_encoder("mpnet"),
    "mamba": lambda: on_fixed_text(toy("AutoModelForCausalLM", "mamba", state_size=4)),
    "segformer": lambda: vision_model("segformer", depths=[1, 1, 1, 1]),
    "levit": lambda: timm_model("levit_128s", img_size=64),
    "mobilevit": lambda: timm_model("mobilevit_xxs"),
    "resnest": lambda: timm_model("resnest14d"),
    "googlenet": lambda: on_images(models.GoogLeNet(aux_logits=False, init_weights=True)),
    "xlnet": lambda: on_text(
        configured("AutoModel", "xlnet", d_model=64, n_layer=2, n_head=4, d_inner=96, vocab_size=100)
    ),
    "gpt-oss": lambda: toy_decoder("gpt_oss", num_local_experts=4, num_experts_per_tok=2, **GROUPED),
    "llama4": lambda: toy_decoder("llama4_text", num_local_experts=4, intermediate_size_mlp=96, **GROUPED),
    "deepseek-v3": lambda: toy_decoder("deepseek_v3", num_key_value_heads=4, **LATENT_EXPERTS),
    "convbert": lambda: toy_encoder("convbert", embedding_size=64),
    "beit": lambda: on_images(toy("AutoModel", "beit", image_size=64, use_relative_position_bias=True)),
    "maxvit": lambda: timm_model("maxvit_pico_rw_256", img_size=64),
    "xcit": lambda: timm_model("xcit_nano_12_p16_224"),
    "r2plus1d": lambda: on_samples(models.video.r2plus1d_18(), 3, 4, 32, 32),
}


@pytest.mark.parametrize("name", SURVEY)
def test_on_the_cpu(cpu_target: Target, name: str) -> None:
    SURVEY[name]().roughened().check(cpu_target)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", SURVEY)
def test_on_a_gpu(name: str) -> None:
    SURVEY[name]().roughened().check(Target("cuda"), torch.float16)
