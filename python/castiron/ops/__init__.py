"""Fused operators for training and inference. Their results and gradients repeat bit for bit."""

from castiron.ops._block_sparse_attention import block_sparse_attention
from castiron.ops._compress import compress
from castiron.ops._dispatch import portable
from castiron.ops._indexer import indexer_scores, indexer_select
from castiron.ops._indexer_loss import indexer_loss
from castiron.ops._sparse_attention import indexer_target, sparse_attention
from castiron.ops._top_k import compactify, global_indices, indexer_top_k

__all__ = [
    "block_sparse_attention",
    "compactify",
    "compress",
    "global_indices",
    "indexer_loss",
    "indexer_scores",
    "indexer_select",
    "indexer_target",
    "indexer_top_k",
    "portable",
    "sparse_attention",
]
