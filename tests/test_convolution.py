"""Convolutions on our own kernels, and the layout of what lies between them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from support import Target, assert_same_bits, build, check, kinds, runnable


def image(*shape):
    return torch.randn(shape).half().contiguous(memory_format=torch.channels_last)


class SideBySide(nn.ModuleList):
    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self, inputs, strict=True)]


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.inner = nn.Sequential(
            nn.Conv2d(channels, 32, 1),
            nn.ReLU(),
            nn.Conv2d(32, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x):
        return (x + self.inner(x)).relu()


def small_resnet():
    stem = nn.Conv2d(3, 64, 7, stride=2, padding=3)
    return nn.Sequential(stem, nn.ReLU(), Block(64), Block(64), nn.Conv2d(64, 40, 1, stride=2)).half().eval()


def test_windows_of_every_kind(gpu_target):
    layers = [
        nn.Conv2d(72, 50, (3, 2), stride=(2, 3), padding=(2, 1), dilation=(1, 3)),
        nn.Conv2d(21, 64, 3),
        nn.Conv2d(5, 24, (2, 5), padding=2),
        nn.Conv1d(136, 96, 5, stride=2, padding=4, dilation=2),
    ]
    inputs = (image(3, 72, 17, 23), image(2, 21, 9, 40), image(2, 5, 30, 7), torch.randn(3, 136, 333).half())
    assert kinds(check(gpu_target, SideBySide(layers).half(), inputs)).count("convolution") == len(layers)


def with_infinities(inputs, above):
    """They must reach no pixel and no group that they do not in eager."""
    return tuple(x.masked_fill(x > above, torch.inf) for x in inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_groups_and_thin_layers(gpu_target, dtype):
    layers_and_shapes = [
        (nn.Conv2d(96, 96, 7, padding=3, groups=96), (16, 96, 55, 45)),
        (nn.Conv2d(20, 20, (3, 5), (2, 1), (1, 4), (2, 3), groups=20), (3, 20, 19, 23)),
        (nn.Conv2d(7, 21, 3, stride=2, groups=7), (2, 7, 30, 9)),
        (nn.Sequential(nn.Conv2d(128, 128, 3, padding=1, groups=32), nn.GLU(1)), (8, 128, 56, 56)),
        (nn.Conv2d(72, 30, 3, stride=2, padding=1, groups=3), (2, 72, 14, 15)),
        (nn.Conv2d(96, 33, (1, 9), padding=4, groups=3), (3, 96, 20, 70)),
        (nn.Conv2d(13, 40, 3, stride=2, padding=1), (4, 13, 33, 64)),
    ]
    model = SideBySide(layer for layer, _ in layers_and_shapes).to(dtype)
    inputs = tuple(image(*shape).to(dtype) for _, shape in layers_and_shapes)
    assert kinds(check(gpu_target, model, inputs)).count("convolution") == len(model)


def test_narrow_groups_at_any_size(gpu_target):
    model = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.Conv2d(32, 32, 3, groups=8)).half()
    calls = [image(*shape) for shape in [(2, 32, 40, 48), (1, 32, 5, 7), (5, 32, 101, 33)]]
    sizes = {0: Dim("batch", max=16), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    check(gpu_target, model, *calls, dynamic_shapes=(sizes,))


def test_an_infinity_stays_in_its_group(hopper):
    """PyTorch's CPU is the reference, since cuDNN lets it spoil the neighbouring groups too."""
    layer = nn.Conv2d(32, 32, 3, padding=1, groups=8).half()
    (x,) = with_infinities([image(5, 32, 101, 33)], above=3.9)
    expected = F.conv2d(x.float(), layer.weight.float(), padding=1, groups=8)
    assert torch.equal(runnable(hopper, layer, x)(x.cuda()).isfinite().cpu(), expected.isfinite())


def test_tiles_of_every_size(gpu_target):
    layers_and_shapes = [
        (nn.Conv2d(128, 256, 3, padding=1), (16, 128, 45, 47)),
        (nn.Conv2d(64, 60, 1), (16, 64, 45, 47)),
        (nn.Conv2d(200, 130, 3), (3, 200, 30, 30)),
        (nn.Conv2d(24, 21, 3), (16, 24, 45, 47)),
        (nn.Conv2d(512, 256, 3, padding=1), (1, 512, 7, 7)),
    ]
    model = SideBySide(layer for layer, _ in layers_and_shapes).bfloat16()
    inputs = tuple(image(*shape).bfloat16() for _, shape in layers_and_shapes)
    assert kinds(check(gpu_target, model, inputs)).count("convolution") >= len(model) - 1  # one is pointwise


def test_transposed_and_three_dimensional(gpu_target):
    layers_and_shapes = [
        (nn.ConvTranspose2d(64, 24, 4, stride=2, padding=1), (2, 64, 13, 17)),
        (nn.ConvTranspose2d(40, 16, (2, 6), (2, 3), (0, 4), (1, 2)), (1, 40, 9, 11)),
        (nn.ConvTranspose1d(32, 8, 16, stride=8, padding=4, bias=False), (3, 32, 50)),
        (nn.ConvTranspose3d(16, 8, 3, padding=1), (1, 16, 5, 6, 7)),
        (nn.Conv3d(24, 32, (3, 2, 3), (2, 1, 2), (1, 0, 2), (2, 1, 1)), (2, 24, 9, 8, 11)),
    ]
    model = SideBySide(layer for layer, _ in layers_and_shapes).half()
    check(gpu_target, model, tuple(torch.randn(shape).half() for _, shape in layers_and_shapes))


def test_group_norm_between_convolutions(gpu_target):
    model = nn.Sequential(nn.Conv2d(64, 320, 1), nn.GroupNorm(32, 320), nn.SiLU(), nn.Conv2d(320, 64, 1))
    calls = [image(*shape) for shape in [(2, 64, 64, 64), (1, 64, 3, 5), (3, 64, 77, 31)]]
    sizes = {0: Dim("batch", max=16), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    check(gpu_target, model.half(), *calls, dynamic_shapes=(sizes,))


def test_images_of_any_size(gpu_target):
    calls = [image(*shape) for shape in [(2, 3, 64, 48), (1, 3, 17, 19), (9, 3, 200, 181)]]
    sizes = {0: Dim("batch", max=16), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    check(gpu_target, small_resnet()[:3], *calls, dynamic_shapes=(sizes,))


def test_norms_residuals_and_activations_are_epilogues(hopper):
    compiled = check(hopper, small_resnet(), image(8, 3, 120, 120))
    steps = kinds(compiled)
    assert steps[steps.index("convolution") :] == [
        "convolution",
        *["matmul", "convolution"] * 2,
        "convolution",
    ]


def test_nothing_is_transposed_between_the_library_matmuls():
    model = nn.Sequential(
        nn.Conv2d(16, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 1)
    )
    compiled = build(Target("cuda-portable"), model, image(2, 16, 9, 9).float())
    assert kinds(compiled) == ["library_matmul", "loop"] * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_tiles_on_the_cpu(cpu_target, dtype):
    layers_and_shapes = [
        (nn.Conv2d(300, 40, (3, 2), (2, 3), (2, 1), (1, 3)), (2, 300, 27, 23)),
        (nn.Conv2d(12, 54, 3, padding=1, groups=3), (1, 12, 15, 14)),
        (nn.Conv1d(5, 3, 4, 3), (3, 5, 400)),
        (nn.Conv3d(3, 32, 3, (1, 2, 1), 1), (2, 3, 4, 7, 6)),
        (nn.Sequential(nn.Conv1d(8, 64, 3), nn.GLU(1)), (2, 8, 20)),
        (nn.ConvTranspose2d(20, 18, (4, 3), (2, 3), (1, 4), (1, 2), groups=2), (2, 20, 11, 13)),
        (nn.ConvTranspose2d(6, 16, 2, (4, 3), dilation=(2, 5)), (1, 6, 9, 5)),
        (nn.ConvTranspose3d(4, 8, 3), (1, 4, 5, 5, 5)),
    ]
    model = SideBySide(layer for layer, _ in layers_and_shapes).to(dtype)
    inputs = tuple(torch.randn(shape, dtype=dtype) for _, shape in layers_and_shapes)
    compiled = check(cpu_target, model, inputs, with_infinities(inputs, above=3))
    assert kinds(compiled).count("convolution") == len(model)


def test_epilogues_and_weights_on_the_cpu(cpu_target):
    model = nn.Sequential(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 32, 1)).eval()
    compiled = check(cpu_target, model, image(2, 3, 20, 20).float())
    assert kinds(compiled) == ["convolution", "convolution"]
    for name, weight in compiled.state_dict().items():
        assert_same_bits(weight, model.state_dict()[name])
    tiled_bytes = model[0].weight.nbytes + model[3].weight.nbytes
    assert compiled.report().memory.weight_bytes < 2 * tiled_bytes


def test_pooling_keeps_the_channels_last(hopper):
    model = nn.Sequential(
        nn.Conv2d(64, 64, 3), nn.MaxPool2d(3, stride=2, padding=1), nn.Conv2d(64, 64, 1), nn.ReLU()
    )
    compiled = check(hopper, model.half(), image(2, 64, 30, 30))
    assert kinds(compiled)[:3] == ["convolution", "loop", "matmul"]
