"""BERT models, whole and with dynamic sizes, held to the accuracy contract with no allowance."""

from __future__ import annotations

import copy
from pathlib import Path

import pytest
import torch
from torch.export import Dim
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

from support import GPU_PACK, Call, Target, check

SENTENCES = [
    "Cast iron holds its heat.",
    "A well-seasoned skillet needs only hot water, a stiff brush and a thin coat of oil afterwards.",
    "Why?",
    "The foundry poured 1,400 tonnes in 1887, most of it for bridges, lamp posts and water mains.",
    "She said that the compiler was the easy part.",
]
PARAGRAPH = " ".join(SENTENCES * 3)

SIZES = {0: Dim("batch", min=1, max=64), 1: Dim("length", min=1, max=512)}
DYNAMIC_SHAPES = {"input_ids": SIZES, "token_type_ids": SIZES, "attention_mask": SIZES}

every_precision = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])


def check_pretrained(target: Target, name: str, dtype: str) -> None:
    model = AutoModel.from_pretrained(name, dtype=getattr(torch, dtype)).eval()
    tokenizer = AutoTokenizer.from_pretrained(name)

    def tokens(*texts: list[str]) -> Call:
        return Call(
            kwargs=dict(tokenizer(*texts, padding=True, return_token_type_ids=True, return_tensors="pt"))
        )

    check(
        target,
        model,
        tokens(SENTENCES),
        tokens(SENTENCES[:1]),
        tokens([PARAGRAPH, SENTENCES[2]]),
        tokens(SENTENCES[:3], SENTENCES[2:]),  # pairs, which use both token types
        dynamic_shapes=DYNAMIC_SHAPES,
        allowance=False,
    )


def padded_tokens(batch: int, length: int) -> Call:
    lengths = torch.randint(1, length + 1, (batch, 1))
    mask = (torch.arange(length) < lengths).long()
    return Call(
        kwargs={
            "input_ids": torch.randint(1000, 30000, (batch, length)) * mask,
            "token_type_ids": torch.randint(0, 2, (batch, length)) * mask,
            "attention_mask": mask,
        }
    )


@every_precision
def test_pretrained_bert_base(cpu_target: Target, dtype: str) -> None:
    check_pretrained(cpu_target, "google-bert/bert-base-uncased", dtype)


@pytest.fixture(scope="module")
def seeded_bert() -> BertModel:
    torch.manual_seed(0)
    return BertModel(BertConfig()).eval()


def spare_kernels(monkeypatch: pytest.MonkeyPatch) -> None:
    """Without a GPU they are only compiled, and seeded BERT in float16 does that for every size."""
    if not torch.cuda.is_available():
        monkeypatch.setenv("CASTIRON_DISABLE", "size-classes")


@every_precision
def test_seeded_bert_base(
    gpu_target: Target, seeded_bert: BertModel, dtype: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    if dtype != "float16":
        spare_kernels(monkeypatch)
    model = copy.deepcopy(seeded_bert).to(getattr(torch, dtype))
    sizes = [(2, 128), (1, 128), (1, 1), (3, 77), (8, 128), (2, 512), (33, 200)]
    calls = [padded_tokens(batch, length) for batch, length in sizes]
    check(gpu_target, model, *calls, dynamic_shapes=DYNAMIC_SHAPES, allowance=False)


@every_precision
def test_pretrained_minilm(target: Target, dtype: str, monkeypatch: pytest.MonkeyPatch) -> None:
    spare_kernels(monkeypatch)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    if GPU_PACK:
        name = f"{GPU_PACK}/minilm"
        if not Path(name).exists():
            pytest.skip("this pack was made without MINILM=1")
    check_pretrained(target, name, dtype)
