"""Arguments for the tests of the grouped MLP."""

from __future__ import annotations

import torch
from torch import Tensor

from operator_support import randn

# Empty, single, and ending on either side of a tile.
COUNTS = (0, 131, 1, 64, 0, 270, 127)
SPARE_ROWS = 9


def mlp_arguments(
    counts: tuple[int, ...] = COUNTS,
    widths: tuple[int, int] = (72, 128),
    *,
    parts: int = 2,
    biases: bool = False,
    spare_rows: int = SPARE_ROWS,
    dtype: torch.dtype = torch.bfloat16,
) -> list[Tensor]:
    """The rows after the last expert's hold NaN, which must reach nothing."""
    (width, inner), experts, used = widths, len(counts), sum(counts)
    x = randn(used + spare_rows, width, dtype=dtype)
    probs = torch.rand(len(x), dtype=torch.promote_types(dtype, torch.float32)).requires_grad_()
    x.data[used:] = probs.data[used:] = torch.nan
    w1 = randn(experts, parts * inner, width, dtype=dtype, scale=2 * width**-0.5)
    w2 = randn(experts, width, inner, dtype=dtype, scale=inner**-0.5)
    both = [randn(experts, parts * inner, dtype=dtype), randn(experts, width, dtype=dtype)] if biases else []
    return [x, torch.tensor(counts), probs, w1, w2, *both]
