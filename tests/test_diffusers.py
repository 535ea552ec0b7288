"""A toy Stable Diffusion pipeline with a compiled denoiser and VAE decoder, through swaps of LoRAs."""

from __future__ import annotations

import copy
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.export import Dim

import castiron
import castiron.torch_tensorrt as torch_tensorrt
from support import assert_same_bits

diffusers = pytest.importorskip("diffusers")

SIDES = (16, 32)
WIDTH = 16


def toy_pipeline(device: str) -> Any:
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(WIDTH,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        cross_attention_dim=WIDTH,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(8, 8),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=4,
        mid_block_add_attention=False,
    )
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = diffusers.StableDiffusionPipeline(
        vae.eval(), None, None, unet.eval(), scheduler, None, None, requires_safety_checker=False
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device)


def draw(pipeline: Any) -> list[Tensor]:
    """An image at each resolution."""
    generator = torch.Generator().manual_seed(1)
    prompt, negative = torch.randn(2, 1, 7, WIDTH, generator=generator).to(pipeline.device)
    return [
        pipeline(
            prompt_embeds=prompt,
            negative_prompt_embeds=negative,
            height=side,
            width=side,
            num_inference_steps=2,
            generator=generator,
            output_type="pt",
        ).images
        for side in SIDES
    ]


def with_lora(unet: nn.Module, rank: int) -> dict[str, Tensor]:
    """The attention projections, each with a random update of this rank merged in."""
    projections = ("to_q.weight", "to_k.weight", "to_v.weight", "to_out.0.weight")
    return {
        name: weight + (torch.randn(len(weight), rank) @ torch.randn(rank, weight.shape[1])).to(weight) / 8
        for name, weight in unet.state_dict().items()
        if name.endswith(projections)
    }


@torch.no_grad()
def test_swaps_loras_without_compiling_again(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    eager = toy_pipeline(device)
    fast = copy.deepcopy(eager)
    loras = {"A": with_lora(eager.unet, 2), "B": with_lora(eager.unet, 4), "none": with_lora(eager.unet, 0)}

    # One part through each front.
    image_axes = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    latents = torch.randn(1, 4, 8, 8, device=device)
    fast.vae.decoder = castiron.compile(
        fast.vae.decoder, (latents,), dynamic_shapes=(image_axes,), strict=True
    )
    fast.unet = torch_tensorrt.MutableTorchTensorRTModule(fast.unet, require_full_compilation=True)
    fast.unet.set_expected_dynamic_shape_range((image_axes, {}), {})

    images, engines = [], set()
    for name in ("A", "B", "none", "A"):
        for pipeline in (eager, fast):
            pipeline.unet.load_state_dict(loras[name], strict=False)
        images.append(draw(fast))
        engines.add(fast.unet._run_on_acc_0)
        torch.testing.assert_close(images[-1], draw(eager), rtol=0, atol=1e-4)

    assert len(engines) == 1
    assert_same_bits(images[3], images[0])
    for first, second in [(0, 1), (1, 2), (2, 0)]:
        assert (images[first][0] - images[second][0]).abs().max() > 1e-2
