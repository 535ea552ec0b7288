"""Steps that are made one: by-products and siblings."""

import torch
import torch.nn.functional as F
from torch.export import Dim

from support import check, kinds


def test_a_norm_stores_the_residual_sum_that_it_reads(target):
    def model(x, update):
        residual = x + update.tanh()
        return F.layer_norm(residual, x.shape[-1:]), residual

    for shape in [(70, 768), (3, 9001)]:
        assert kinds(check(target, model, (torch.randn(shape).half(), torch.randn(shape).half()))) == [
            "reduction"
        ]


def test_independent_loops_of_any_sizes_share_a_kernel(target):
    def model(x, y):
        return x.exp(), y.T.sin().contiguous(), (x[1:] > 0).long()

    calls = [(torch.randn(rows, 40), torch.randn(33, 5).half()) for rows in (9, 1, 300)]
    assert kinds(check(target, model, *calls, dynamic_shapes=[{0: Dim.AUTO}, None])) == ["loop"]


def test_a_loop_does_not_share_a_kernel_with_a_write_to_what_it_reads(target):
    def model(x):
        before = x.flip(0).exp()
        x.add_(1)
        return before

    assert kinds(check(target, model, torch.randn(5000))) == ["loop", "loop"]
