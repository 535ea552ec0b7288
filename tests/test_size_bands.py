"""With dynamic sizes, a matmul or attention has several kernels. Each is run on both sides of its limits."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from support import Target, check, kinds


@pytest.fixture
def target():
    return Target("cuda")


def attend(q, k, v, lengths):
    mask = torch.arange(k.shape[2], device=k.device) < lengths[:, None, None, None]
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def operands(batch, queries, keys):
    q = torch.randn(batch, 8, queries, 64).half()
    k, v = torch.randn(2, batch, 2, keys, 64).half()
    return q, k.clone(), v.clone(), torch.randint(1, keys + 1, (batch,))


def test_sequences_of_each_length(target):
    calls = [operands(5, length, length) for length in (100, 1, 16, 17, 32, 33, 64, 65, 300)]
    length = {2: Dim("length", max=300)}
    compiled = check(target, attend, *calls, dynamic_shapes=(length, length, length, None))
    assert kinds(compiled).count("attention") == 4


def test_one_engine_prefills_and_decodes(target):
    calls = [operands(1, queries, 2000) for queries in (100, 1, 2, 16, 17, 300)]
    compiled = check(target, attend, *calls, dynamic_shapes=({2: Dim("queries", max=300)}, None, None, None))
    assert kinds(compiled).count("attention") > 1


def test_decoding_at_each_batch_size(target):
    calls = [operands(batch, 1, 2000) for batch in (3, 1, 2, 8, 9, 16, 17, 70)]
    compiled = check(target, attend, *calls, dynamic_shapes=[{0: Dim("batch", max=70)}] * 4)
    assert kinds(compiled).count("attention") > 1


def test_a_matmul_changes_its_tiles_with_the_rows(target):
    counts = [1100, *range(1280, 4097, 128)]
    calls = [torch.randn(count + extra, 512).half() for count in counts for extra in (0, 1)]
    rows = {0: Dim("rows", min=1100, max=4097)}
    compiled = check(target, nn.Linear(512, 1024, bias=False).half(), *calls, dynamic_shapes=(rows,))
    assert kinds(compiled, plan=-1).count("matmul") > 1
