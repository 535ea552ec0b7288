"""Whole models: pretrained on the CPU, and seeded on a GPU. `make models` runs these."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.export import ExportedProgram

import castiron
from architectures import (
    Case,
    configured,
    diffusion_unet,
    on_images,
    on_spectrograms,
    on_text,
    on_text_pairs,
)
from benchmarks.accuracy import Referee
from castiron._export import export
from support import Target, on_device
from test_architectures import CASES as TOY_CASES

GPUS = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_110", "sm_120"]


@dataclass
class Published:
    name: str
    auto_class: str
    model_type: str
    case: Callable[[nn.Module], Case]
    settings: dict[str, Any] = field(default_factory=dict)  # how its sizes differ from its type's defaults

    def pretrained(self) -> Case:
        return self.case(
            getattr(transformers, self.auto_class).from_pretrained(self.name, dtype=torch.float32)
        )

    def seeded(self) -> Case:
        return self.case(configured(self.auto_class, self.model_type, **self.settings)).roughened()


def on_photographs(model: nn.Module) -> Case:
    return on_images(model, 224)


SMOLLM_SIZES = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
PUBLISHED = {
    "gpt2": Published("openai-community/gpt2", "AutoModelForCausalLM", "gpt2", on_text),
    "llama": Published(
        "HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", "llama", on_text, SMOLLM_SIZES
    ),
    "t5": Published("google-t5/t5-small", "AutoModelForSeq2SeqLM", "t5", on_text_pairs),
    "whisper": Published("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", "whisper", on_spectrograms),
    "vit": Published("google/vit-base-patch16-224", "AutoModelForImageClassification", "vit", on_photographs),
    "resnet": Published("microsoft/resnet-50", "AutoModelForImageClassification", "resnet", on_photographs),
}
ONLY_SEEDED: dict[str, Callable[[], Case]] = {
    "mobilenet": lambda: on_photographs(torchvision.models.mobilenet_v2()).roughened(),
    "unet": lambda: diffusion_unet(width=64, side=32).roughened(),
}
SEEDED = {name: published.seeded for name, published in PUBLISHED.items()} | ONLY_SEEDED


@pytest.mark.parametrize("name", PUBLISHED)
def test_pretrained_on_the_cpu(cpu_target: Target, name: str) -> None:
    PUBLISHED[name].pretrained().check(cpu_target)


@pytest.mark.parametrize("name", ONLY_SEEDED)
def test_seeded_on_the_cpu(cpu_target: Target, name: str) -> None:
    ONLY_SEEDED[name]().check(cpu_target)


def exported(case: Case, device: str) -> ExportedProgram:
    """Export takes longer than compiling does, so several builds share one."""
    call = on_device(case.calls[0], device)
    return export(case.model.to(device), call.args, call.kwargs, case.dynamic_shapes)


def built(program: ExportedProgram, **options: Any) -> castiron.Module:
    compiled = castiron.compile(program, strict=True, **options)
    assert not [kernel for kernel in compiled.report().kernels if kernel.spill_bytes]
    return compiled


def check_tuned_and_portable(case: Case, device: str) -> None:
    program = exported(case, device)
    referee = Referee(case.model)
    for portable in (False, True):
        compiled = built(program, portable=portable)
        for arguments in case.calls:
            call = on_device(arguments, device)
            referee.judge(compiled, call.args, call.kwargs)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", SEEDED)
def test_seeded_on_a_gpu(name: str, dtype: torch.dtype) -> None:
    check_tuned_and_portable(SEEDED[name]().cast(dtype), "cuda")


@pytest.mark.parametrize("name", TOY_CASES)
def test_builds_for_every_gpu(name: str) -> None:
    """At toy size, since a model's depth adds no kernels."""
    program = exported(TOY_CASES[name]().cast(torch.float16), "cpu")
    for gpu in GPUS:
        assert built(program, target=gpu).report().architecture.startswith(gpu)
