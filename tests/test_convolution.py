"""Convolutions on our own sm_90 kernel, and the layout of what lies between them."""

import torch
from torch import nn
from torch.export import Dim

from support import Target, build, check, kinds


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


def test_windows_of_every_kind(hopper):
    layers = [
        nn.Conv2d(72, 50, (3, 2), stride=(2, 3), padding=(2, 1), dilation=(1, 3)),
        nn.Conv2d(21, 64, 3),
        nn.Conv2d(5, 24, (2, 5), padding=2),
        nn.Conv1d(136, 96, 5, stride=2, padding=4, dilation=2),
    ]
    inputs = (image(3, 72, 17, 23), image(2, 21, 9, 40), image(2, 5, 30, 7), torch.randn(3, 136, 333).half())
    assert kinds(check(hopper, SideBySide(layers).half(), inputs)).count("convolution") == len(layers)


def test_images_of_any_size(hopper):
    calls = [image(*shape) for shape in [(2, 3, 64, 48), (1, 3, 17, 19), (9, 3, 200, 181)]]
    sizes = {0: Dim("batch", max=16), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    check(hopper, small_resnet()[:3], *calls, dynamic_shapes=(sizes,))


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
    assert kinds(compiled).count("loop") <= 4
