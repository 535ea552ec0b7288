"""TF32 follows PyTorch's two flags at compile time, and NVIDIA_TF32_OVERRIDE wherever the engine runs."""

import pytest
import torch
from torch import nn

from support import check, kinds, runnable

EXACT = 1e-5
ROUNDED = 1e-3


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(332, 520)
        self.window = nn.Conv2d(72, 136, 3, padding=1)
        self.pointwise = nn.Conv2d(72, 136, 1)
        self.small = nn.Conv2d(72, 4, 1)

    def forward(self, rows, image):
        return self.linear(rows).relu(), self.window(image), self.pointwise(image), self.small(image)


def example():
    return torch.randn(2100, 332), torch.randn(5, 72, 41, 39).contiguous(memory_format=torch.channels_last)


def allow_tf32(matmuls, convolutions):
    torch.backends.cuda.matmul.allow_tf32 = matmuls
    torch.backends.cudnn.allow_tf32 = convolutions


@pytest.fixture(autouse=True)
def _restore_flags():
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    yield
    allow_tf32(*before)


def which_are_rounded(target):
    model, inputs = Products(), example()
    results = runnable(target, model, inputs)(*(each.cuda() for each in inputs))
    exact = model.double()(*(each.double() for each in inputs))
    errors = [(ours.cpu() - truth).norm() / truth.norm() for ours, truth in zip(results, exact, strict=True)]
    assert max(errors) < ROUNDED
    return [bool(error > EXACT) for error in errors]


@pytest.mark.parametrize(("matmuls", "convolutions"), [(True, False), (False, True)])
def test_each_flag_reaches_its_own_products(gpu_target, matmuls, convolutions):
    allow_tf32(matmuls, convolutions)
    assert which_are_rounded(gpu_target) == [matmuls, convolutions, convolutions, False]


@pytest.mark.parametrize("tiling", ["1x64x48-half", "2x128x128-turns-cluster"])
def test_the_override_reaches_our_own_kernel(hopper, monkeypatch, tiling):
    allow_tf32(matmuls=True, convolutions=True)
    monkeypatch.setenv("CASTIRON_MATMUL", tiling)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert not any(which_are_rounded(hopper))


def test_patches_of_an_image_stay_exact(hopper):
    allow_tf32(matmuls=True, convolutions=True)
    compiled = check(hopper, nn.Conv2d(3, 768, 16, stride=16), torch.randn(4, 3, 224, 224))
    assert "library_matmul" in kinds(compiled)


def test_tf32_products_are_as_accurate_as_eagers_and_take_epilogues(hopper):
    allow_tf32(matmuls=True, convolutions=True)
    model = nn.Sequential(
        nn.Conv2d(64, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(64, 96, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(96, 128, 1),
        nn.ReLU(),
    )
    image = torch.randn(4, 64, 96, 96).contiguous(memory_format=torch.channels_last)
    assert kinds(check(hopper, model, image))[-3:] == ["convolution", "convolution", "matmul"]
