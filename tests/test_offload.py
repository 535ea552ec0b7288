"""`offload=True`."""

from __future__ import annotations

import pytest
import torch
from torch import nn

import castiron


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@torch.no_grad()
def test_the_gpu_never_holds_both_the_model_and_the_engine() -> None:
    model = (
        nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(16)), nn.BatchNorm1d(2048)).eval().half().cuda()
    )
    model[1].weight = model[0].weight
    x = torch.randn(8, 2048, dtype=torch.half, device="cuda")
    expected = model(x)
    weight_bytes = sum(each.nbytes for each in model.parameters())
    with_model = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()

    fast = castiron.compile(model, (x,), offload=True)

    assert torch.cuda.max_memory_allocated() < with_model + weight_bytes / 4
    assert {each.device.type for each in model.state_dict().values()} == {"cpu"}
    assert model[1].weight is model[0].weight
    torch.testing.assert_close(fast(x), expected)
    castiron.verify(fast, model, x)
