"""The indexer's q, k and w, in the one form that its operators take.

That is q[batch, queries, heads, width], k[batch, keys, width] and w[batch, queries, heads]. Packed input is a
batch of one, with prefix sums.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from castiron.ops._checks import FLOATS, INDICES, require, require_tensor
from castiron.ops._dispatch import Axis, Dynamic

MaybeTensor = TypeVar("MaybeTensor", Tensor, Tensor | None)

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_MOST_QUERIES_IN_DECODE = 4


class Form:
    """Converts a caller's tensors, which are batched or packed, and the results back."""

    def __init__(self, cu_seqlens_q: Tensor | None) -> None:
        self.is_packed = cu_seqlens_q is not None

    def batched(self, tensor: MaybeTensor) -> MaybeTensor:
        return tensor.unsqueeze(0) if self.is_packed and tensor is not None else tensor

    def keys(self, tensor: MaybeTensor, rank: int) -> MaybeTensor:
        """Also drops the axis of the one key head, if the tensor has more than `rank` with it."""
        tensor = self.batched(tensor)
        return tensor.squeeze(2) if tensor is not None and tensor.dim() > rank else tensor

    def as_given(self, result: Tensor) -> Tensor:
        return result.squeeze(0) if self.is_packed else result


def number_type(tensor: Tensor) -> torch.dtype:
    """What sums over this tensor are held in."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def check_operands(
    q: Tensor, k: Tensor, w: Tensor, cu_seqlens_q: Tensor | None, cu_seqlens_k: Tensor | None
) -> int:
    """Returns the number of segments."""
    require_tensor("q", q, shape=(None, None, None, None), dtypes=FLOATS + _FLOAT8)
    require_tensor("k", k, shape=(q.shape[0], None, q.shape[3]), dtypes=(q.dtype,))
    require_tensor("w", w, shape=q.shape[:3], dtypes=FLOATS)
    require(
        (cu_seqlens_q is None) == (cu_seqlens_k is None),
        lambda: "packed input needs both 'cu_seqlens_q' and 'cu_seqlens_k'.",
    )
    if cu_seqlens_q is None:
        return q.shape[0]
    require(q.shape[0] == 1, lambda: "packed input must be a batch of one.")
    require_tensor("cu_seqlens_q", cu_seqlens_q, shape=(None,), dtypes=INDICES)
    require_tensor("cu_seqlens_k", cu_seqlens_k, shape=cu_seqlens_q.shape, dtypes=INDICES)
    return cu_seqlens_q.shape[0] - 1


def empty_gradients(q: Tensor, k: Tensor, w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    require_tensor("q", q, dtypes=FLOATS)
    return q.new_empty(q.shape), k.new_empty(k.shape), w.new_empty(w.shape)


def dynamic_axes(q: Tensor, is_packed: bool, per_query: Sequence[str]) -> dict[str, Any]:
    """Decoding varies the batch, and all else the queries. A bound on either lets few be scored at once."""
    keys = Axis("keys", typical=8192)
    batch: dict[int, Axis] = {}
    queries: dict[int, Axis] = {}
    if not is_packed and q.shape[1] <= _MOST_QUERIES_IN_DECODE:
        batch[0] = Axis("batch", typical=16, most=256)
    else:
        queries[1] = Axis("queries", typical=1024, most=1024)
    bounds = {0: Axis("bounds", typical=5)}
    axes: Dynamic = {
        **dict.fromkeys(["q", "w", *per_query], batch | queries),
        "k": batch | {1: keys},
        "k_scale": batch | {1: keys},
        "cu_seqlens_q": bounds,
        "cu_seqlens_k": bounds,
        "q_causal_offsets": {0: Axis("segments", typical=4)} if is_packed else batch,
        "max_seqlen_k": Axis("columns", typical=keys.typical),
    }
    return dict(axes)
