"""Compiles a sentence encoder, ranks sentences against a query, and compares with eager PyTorch."""

from __future__ import annotations

import argparse
import statistics
import time
import zlib
from collections.abc import Callable

import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim

import castiron

QUERY = "How do I keep a cast iron pan from rusting?"
SENTENCES = [
    "The train to Lisbon leaves at nine.",
    "Dry the skillet after washing it, then rub in a thin coat of oil.",
    "Iron is the most common element on Earth by mass.",
    "A compiler turns source code into machine code.",
    "Stainless steel cookware can go in the dishwasher.",
]


class SentenceEncoder(nn.Module):
    """The mean of a transformer's outputs over the real tokens, scaled to unit length."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens: Tensor = self.transformer(input_ids, attention_mask).last_hidden_state.float()
        mask = attention_mask.unsqueeze(-1).float()
        mean = (tokens * mask).sum(dim=1) / mask.sum(dim=1)
        return mean * mean.square().sum(dim=-1, keepdim=True).rsqrt()


def pretrained(name: str, texts: list[str]) -> tuple[nn.Module, Tensor, Tensor]:
    transformer = transformers.AutoModel.from_pretrained(name)
    batch = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return transformer, batch["input_ids"], batch["attention_mask"]


def seeded(texts: list[str]) -> tuple[nn.Module, Tensor, Tensor]:
    """MiniLM's shapes with random weights, and a hash of each word in place of a tokenizer."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    rows = [torch.tensor([1 + zlib.crc32(word.encode()) % 30000 for word in text.split()]) for text in texts]
    input_ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return transformers.BertModel(config), input_ids, (input_ids != 0).long()


def median_milliseconds(call: Callable[[], Tensor]) -> float:
    samples = []
    for _ in range(30):
        start = time.perf_counter()
        call().cpu()  # which waits for the GPU
        samples.append(1e3 * (time.perf_counter() - start))
    return statistics.median(samples)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a folder"
    )
    name = parser.parse_args().model
    transformers.logging.disable_progress_bar()

    texts = [QUERY, *SENTENCES]
    try:
        transformer, input_ids, attention_mask = pretrained(name, texts)
    except OSError:
        print(f"Cannot fetch {name} from the hub. Using seeded weights, so the ranking means nothing.")
        name = "a seeded MiniLM"
        transformer, input_ids, attention_mask = seeded(texts)

    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = SentenceEncoder(transformer).to(device, dtype).eval()
    inputs = (input_ids.to(device), attention_mask.to(device))

    print(f"Compiling {name} for {device} in {dtype} ...", flush=True)
    start = time.perf_counter()
    sizes = {0: Dim("batch", min=1, max=64), 1: Dim("length", min=1, max=512)}
    fast = castiron.compile(model, inputs, dynamic_shapes=(sizes, sizes), strict=True)
    print(f"Compiled in {time.perf_counter() - start:.1f} s, for 1 to 64 sentences of up to 512 tokens.\n")

    embeddings = fast(*inputs)
    scores = (embeddings[1:] @ embeddings[0]).tolist()
    print(QUERY)
    for score, sentence in sorted(zip(scores, SENTENCES, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")

    print(f"\nLargest difference from eager PyTorch: {(embeddings - model(*inputs)).abs().max():.1e}")
    print(f"Eager PyTorch  {median_milliseconds(lambda: model(*inputs)):7.2f} ms")
    print(f"Castiron       {median_milliseconds(lambda: fast(*inputs)):7.2f} ms")


if __name__ == "__main__":
    main()
