"""Saves all-MiniLM-L6-v2 in fp16, with its tokenizer, to a folder: for a GPU host that has no network."""

import sys

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

if __name__ == "__main__":
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(sys.argv[1])
    AutoModel.from_pretrained(MODEL, dtype=torch.float16).save_pretrained(sys.argv[1])
