"""The compressor, which pools each group of tokens into one row."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor

from castiron._native import Error
from castiron.ops._checks import FLOATS, INDICES, require, require_choice, require_tensor
from castiron.ops._dispatch import Axis, Dynamic, define_operator

_TOKENS = Axis("tokens", typical=65536)
_ROWS = Axis("rows", typical=512)
_BOUNDS = Axis("bounds", typical=16, most=256)  # so few need no kernel of their own
_INPUTS: Dynamic = {"kv": {0: _TOKENS}, "score": {0: _TOKENS}, "cu_seqlens": {0: _BOUNDS}}


def compress(
    kv: Tensor,
    score: Tensor,
    ape: Tensor,
    cu_seqlens: Tensor,
    *,
    coff: int = 1,
    cu_seqlens_comp: Tensor | None = None,
    total_comp: int | None = None,
) -> Tensor:
    """Pools each group of `ratio` tokens of a segment into one row, with a softmax for every channel.

    Args:
        kv, score: [tokens, coff * head_dim].
        ape: [ratio, coff * head_dim], which is added to the scores by their place in the group.
        cu_seqlens: [segments + 1], the prefix sums of the segments' lengths.
        coff: With 2, a row pools the low half of the group before and the high half of its own.
        cu_seqlens_comp: The prefix sums of the segments' rows. Only its last entry is read, as `total_comp`.
        total_comp: The number of rows. Without it, the call waits for the device to learn that.

    Returns:
        [total_comp, head_dim].
    """
    if total_comp is None:
        _check(kv, score, ape, cu_seqlens, coff)
        if cu_seqlens_comp is None:
            total = (cu_seqlens.diff() // ape.shape[0]).clamp(min=0).sum()
        else:
            total = cu_seqlens_comp[-1]
        total_comp = cast(int, total.item())
    return cast(Tensor, _forward(kv, score, ape, cu_seqlens, total_comp, coff))


def _check(kv: Tensor, score: Tensor, ape: Tensor, cu_seqlens: Tensor, coff: int) -> None:
    require_choice("coff", coff, (1, 2))
    require_tensor("kv", kv, shape=(None, None), dtypes=FLOATS)
    require_tensor("score", score, shape=kv.shape, dtypes=(kv.dtype,))
    require_tensor("ape", ape, shape=(None, kv.shape[1]), dtypes=FLOATS)
    require_tensor("cu_seqlens", cu_seqlens, shape=(None,), dtypes=INDICES)
    require(kv.shape[1] % coff == 0, lambda: f"coff=2 needs an even width, but 'kv' has {kv.shape[1]}.")
    require(ape.shape[0] > 0, lambda: "'ape' must have a row for each token of a group, but has none.")


@define_operator("compress_backward", dynamic={**_INPUTS, "grad_out": {0: _ROWS}})
def _backward(
    grad_out: Tensor, kv: Tensor, score: Tensor, ape: Tensor, cu_seqlens: Tensor, coff: int
) -> tuple[Tensor, Tensor, Tensor]:
    _check(kv, score, ape, cu_seqlens, coff)
    require_tensor("grad_out", grad_out, shape=(None, kv.shape[1] // coff), dtypes=(kv.dtype,))
    return kv.new_empty(kv.shape), score.new_empty(score.shape), ape.new_empty(ape.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, _, ctx.coff = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(grad_out, *ctx.saved_tensors, ctx.coff), None, None, None


@define_operator(
    "compress", dynamic={**_INPUTS, "total_comp": _ROWS}, backward=_gradients, setup_context=_save
)
def _forward(
    kv: Tensor, score: Tensor, ape: Tensor, cu_seqlens: Tensor, total_comp: int, coff: int
) -> Tensor:
    _check(kv, score, ape, cu_seqlens, coff)
    torch._check_with(Error, total_comp >= 0, lambda: f"'total_comp' is negative: {total_comp}.")
    return kv.new_empty(total_comp, kv.shape[1] // coff)
