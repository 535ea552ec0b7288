"""Fused operators for training and inference. Their results and gradients repeat bit for bit."""

from castiron.ops._block_sparse_attention import block_sparse_attention
from castiron.ops._compress import compress
from castiron.ops._dispatch import portable
from castiron.ops._grouped import grouped_linear, grouped_mlp
from castiron.ops._indexer import indexer_scores, indexer_select
from castiron.ops._indexer_loss import indexer_loss
from castiron.ops._quantize import QuantizedTensor, quantize
from castiron.ops._routing import Permuted, combine, permute
from castiron.ops._sparse_attention import indexer_target, sparse_attention
from castiron.ops._top_k import compactify, global_indices, indexer_top_k
from castiron.ops._wgrad import grouped_wgrad

__all__ = [
    "Permuted",
    "QuantizedTensor",
    "block_sparse_attention",
    "combine",
    "compactify",
    "compress",
    "global_indices",
    "grouped_linear",
    "grouped_mlp",
    "grouped_wgrad",
    "indexer_loss",
    "indexer_scores",
    "indexer_select",
    "indexer_target",
    "indexer_top_k",
    "permute",
    "portable",
    "quantize",
    "sparse_attention",
]
