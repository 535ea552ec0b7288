"""Contractions, distances, losses, bags of embeddings, recurrent layers and PyTorch's attention kernels."""

from __future__ import annotations

from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn
from torch.export import Dim

import castiron
from support import Target, build, check, runnable

aten = torch.ops.aten


def test_contractions(default_target: Target) -> None:
    def model(x: Tensor, y: Tensor) -> dict[str, Tensor]:
        square = x[..., :5]
        return {
            "batched": torch.einsum("bik,bjk->bji", x, y),
            "implied result": torch.einsum("...ik, jk", x, y[0]),
            "diagonal and sum": torch.einsum("bii,bjk->ij", square, y),
            "broadcast": torch.einsum("bik,bjk,i->j", x[:1], y, x[0, :, 0]),
            "tensordot": torch.tensordot(x, y, ([0, 2], [0, 2])),
            "bilinear": F.bilinear(x[0, :, :7], x[1], y, y[:, 0, 0]),
            "kron": torch.kron(x[0], y[:, :2, :2]),
            "addbmm": torch.addbmm(y[0, :, 0], x, y.mT, alpha=2),
            "chain": torch.linalg.multi_dot([x[0, 0], y[0].T, y[1], x[1].T]),
            "power": torch.linalg.matrix_power(square, 5),
        }

    check(default_target, model, (randn(3, 5, 8), randn(3, 7, 8)))


def test_distances(default_target: Target) -> None:
    def model(x: Tensor, y: Tensor) -> dict[str, Tensor]:
        return {
            "by matmul": torch.cdist(x, y[0]),
            "direct": torch.cdist(x, y, 3),
            "pairs": torch.pdist(x[0], torch.inf),
            "pairwise": F.pairwise_distance(x[:, :7], y),
            "of bytes, which wrap": F.pairwise_distance((x[:, :7] > 0).byte(), (y > 0).byte()),
            "cross": torch.linalg.cross(x[:, :7, :3], y[:1, :, :3]),
        }

    check(default_target, model, (randn(2, 30, 8), randn(2, 7, 8)))


def test_narrow_matrix_products(default_target: Target) -> None:
    """None of these has a float64 form, so the reference is their definition."""

    def narrowed(x: Tensor) -> tuple[Tensor, Tensor]:
        return (x * 20).char(), x.to(torch.float8_e4m3fn)

    def model(a: Tensor, b: Tensor, pieces: Tensor, squares: Tensor) -> list[Tensor]:
        (a_int, a_float), (b_int, b_float) = narrowed(a), narrowed(b)
        rows, columns = pieces[:1].T, pieces[1:]
        by_piece, by_square = F.ScalingType.BlockWise1x128, F.ScalingType.BlockWise128x128
        return [
            torch._int_mm(a_int, b_int.T),
            torch._scaled_mm(a_float, b_float.T, squares[0, 0], squares[0, 1], out_dtype=torch.bfloat16),
            torch._scaled_mm(a_float, b_float.T, rows, columns, out_dtype=torch.bfloat16),
            F.scaled_mm(a_float, b_float.T, pieces.T, by_piece, squares[:1].T, by_square),
        ]

    # Powers of two scale exactly.
    scales = (2.0 ** torch.randint(-2, 3, shape) for shape in [(2, 128), (1, 4)])
    arguments = [each.to(default_target.device) for each in (randn(128, 256), randn(128, 256), *scales)]
    results = runnable(default_target, model, tuple(arguments))(*arguments)

    (a_int, a), (b_int, b) = ([each.double() for each in narrowed(x)] for x in arguments[:2])
    pieces, squares = arguments[2:]
    blocks = a * pieces.T.repeat_interleave(128, 1), b * squares[0, :2].repeat_interleave(128)
    expected = [
        a @ b.T * squares[0, :2].prod(),
        a @ b.T * pieces[0].outer(pieces[1]),
        blocks[0] @ blocks[1].T,
    ]
    assert torch.equal(results[0], (a_int @ b_int.T).int())
    torch.testing.assert_close(results[1:], [each.bfloat16() for each in expected], rtol=2**-7, atol=1e-3)


def test_grouped_matrix_products(default_target: Target) -> None:
    def model(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        return torch._grouped_mm(x, weights.mT, ends)

    def call(*ends: int) -> tuple[Tensor, ...]:
        tensors = randn(ends[-1], 16).bfloat16(), randn(4, 8, 16).bfloat16(), torch.tensor(ends).int()
        return tuple(each.to(default_target.device) for each in tensors)

    compiled = runnable(
        default_target, model, call(3, 3, 20, 21), dynamic_shapes=({0: Dim.DYNAMIC}, None, None)
    )
    for x, weights, ends in call(3, 3, 20, 21), call(0, 1, 1, 2), call(0, 0, 0, 40), call(9, 18, 27, 33):
        groups = x.double().tensor_split(ends[:-1].tolist())
        expected = torch.cat([rows @ weight.double().T for rows, weight in zip(groups, weights, strict=True)])
        torch.testing.assert_close(compiled(x, weights, ends), expected.bfloat16())


def test_losses(default_target: Target) -> None:
    def model(x: Tensor, y: Tensor, classes: Tensor) -> dict[str, Tensor]:
        weight = y[0, :, 0].abs()
        return {
            "cross entropy": F.cross_entropy(x, classes, weight, ignore_index=2, label_smoothing=0.1),
            "of probabilities": F.cross_entropy(x, y.softmax(1), reduction="none"),
            "likelihood": F.nll_loss(x[..., 0], classes[:, 0], reduction="sum"),
            "squared": F.mse_loss(x, y),
            "smooth": F.smooth_l1_loss(x, y, reduction="none", beta=0.5),
            "binary": F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=y[0, 0].abs()),
            "divergence": F.kl_div(x, y.relu(), reduction="batchmean"),
            "margin": F.multi_margin_loss(x[..., 0], classes[:, 0], 2, weight=weight),
        }

    check(default_target, model, (randn(4, 5, 6), randn(4, 5, 6), torch.randint(0, 5, (4, 6))))


def test_bags_of_embeddings(default_target: Target) -> None:
    def model(table: Tensor, ids: Tensor, offsets: Tensor) -> dict[str, Tensor]:
        weights = table[0, : len(ids)]
        return {
            "even": F.embedding_bag(ids.view(3, 4), table),
            "weighted": F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights),
            "padded": F.embedding_bag(ids, table, offsets, mode="mean", padding_idx=-2),
            "largest": F.embedding_bag(ids, table, offsets, mode="max", include_last_offset=True),
            "renormalized": F.embedding(ids[:2], table.clone(), max_norm=2),
        }

    check(default_target, model, (randn(5, 16), torch.randint(0, 5, (12,)), torch.tensor([0, 3, 3, 4, 12])))


def test_recurrent_layers(default_target: Target) -> None:
    class Recurrent(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm = nn.LSTM(8, 16, 2, batch_first=True, bidirectional=True, proj_size=8)
            self.gru = nn.GRU(8, 16, batch_first=True, bias=False)
            self.plain = nn.RNN(8, 16, nonlinearity="relu", batch_first=True)
            self.cell = nn.LSTMCell(8, 16)

        def forward(self, x: Tensor) -> list[Any]:
            return [self.lstm(x), self.gru(x), self.plain(x), self.cell(x[:, 0])]

    check(default_target, Recurrent().eval(), randn(5, 3, 8))


def test_unrolled_steps_share_their_kernels(target):
    layer = nn.LSTM(16, 64)
    short, long = (check(target, layer, torch.randn(steps, 3, 16)) for steps in (20, 36))
    assert len(long.report().kernels) == len(short.report().kernels)


def test_recurrent_layer_of_dynamic_length(default_target: Target) -> None:
    model = nn.LSTM(8, 16, bidirectional=True).eval()
    sizes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    check(default_target, model, randn(5, 3, 8), randn(1, 2, 8), randn(40, 4, 8), dynamic_shapes=sizes)


def test_dropout_in_attention_keeps_the_mean(default_target: Target) -> None:
    def model(q: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, q, v, dropout_p=0.25)

    # With equal scores and these values, the result is the weights themselves.
    arguments = (
        torch.zeros(4, 64, 8, device=default_target.device),
        torch.eye(64, device=default_target.device),
    )
    weights = runnable(default_target, model, arguments)(*arguments)
    torch.testing.assert_close(weights.unique().tolist(), [0.0, 1 / 48], rtol=1e-6, atol=0)
    assert (weights == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)


def test_fake_quantization(default_target: Target) -> None:
    """Float64 would round to other levels, so eager is the reference."""

    def model(x: Tensor, low: Tensor, high: Tensor, scale: Tensor, zero: Tensor) -> list[Tensor]:
        on = x.new_ones(1, dtype=torch.long)
        observe = torch.fused_moving_avg_obs_fake_quant
        return [
            observe(x, on, on, low[:4], high[:4], scale[:4], zero[:4], 0.1, -128, 127, 0, True, True),
            observe(x, on, on, low[4:], high[4:], scale[4:], zero[4:], 0.1, 0, 255, 0),
            torch.fake_quantize_per_channel_affine(x * 2, scale[:4], zero[:4], 0, -8, 7),
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
        ]

    state = [torch.full((5,), torch.inf), torch.full((5,), -torch.inf), torch.ones(5), torch.zeros(5).int()]
    compiled = runnable(default_target, model, (randn(4, 9), *state))
    ours, theirs = ([each.to(default_target.device, copy=True) for each in state] for _ in range(2))
    for shift in 0, 1, -0.5:
        x = randn(4, 9, device=default_target.device) + shift
        torch.testing.assert_close([compiled(x, *ours), ours], [model(x, *theirs), theirs])


def test_fast_path_of_a_transformer(cpu_target: Target) -> None:
    class Fused(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(32, 4, 64)

        def forward(self, x: Tensor, padding: Tensor) -> list[Any]:
            layer = self.layer
            attention = list(layer.self_attn.parameters())
            rest = [
                each
                for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2)
                for each in part.parameters()
            ]
            return [
                torch._native_multi_head_attention(x, x, x, 32, 4, *attention, padding, mask_type=1),
                torch._transformer_encoder_layer_fwd(x, 32, 4, *attention, True, True, 1e-5, *rest),
            ]

    padding = torch.arange(7) >= torch.tensor([[7], [3], [0]])
    check(cpu_target, Fused().requires_grad_(False), (randn(3, 7, 32), padding))


def test_flash_attention_for_the_cpu(cpu_target: Target) -> None:
    def model(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> list[Any]:
        flash = aten._scaled_dot_product_flash_attention_for_cpu
        return [flash(q, k, v, attn_mask=mask), flash(q, k[:, :2], v[:, :2], is_causal=True, scale=0.3)]

    mask = randn(9, 12)
    mask[4] = -torch.inf
    check(cpu_target, model, (randn(2, 4, 9, 16), randn(2, 4, 12, 16), randn(2, 4, 12, 16), mask))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has these kernels only on a GPU")
def test_attention_kernels_of_a_gpu(gpu_target: Target) -> None:
    def model(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> list[Tensor]:
        return [
            *aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)[:2],
            *aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)[:2],
            *aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, is_causal=True)[:2],
        ]

    shapes = (2, 4, 24, 64), (2, 4, 40, 64), (2, 4, 40, 64), (2, 4, 24, 40)
    arguments = tuple(randn(shape, dtype=torch.float16, device="cuda") for shape in shapes)
    compiled = build(gpu_target, model, arguments)
    # They have no float64 form, so eager's results are the reference, to float16's precision.
    torch.testing.assert_close(compiled(*arguments), model(*arguments), rtol=2e-3, atol=2e-3)


def test_results_for_the_backward_cannot_be_read(cpu_target: Target) -> None:
    with pytest.raises(castiron.Error, match="only meant for the op's backward"):
        build(cpu_target, lambda x: aten.log_sigmoid_forward(x)[1], randn(3))
