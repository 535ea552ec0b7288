"""The benchmarks' workloads agree with eager, dtypes included, and the benchmarks and the demo run."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.workloads import GatedBlock, InvertPose, build
from support import Target, check

ROOT = Path(__file__).parent.parent


def test_gated_block(target: Target) -> None:
    batch, tokens = (30, 1680) if target.is_gpu else (2, 24)
    check(target, GatedBlock().eval(), torch.randn(batch, tokens, 768))


def test_gated_block_where_its_clamps_bite(target: Target) -> None:
    block = GatedBlock(width=128, inner=192).eval()
    with torch.no_grad():
        block.up.weight *= 20
    check(target, block, torch.randn(3, 37, 128))


@pytest.mark.parametrize("shape", [(1, 5, 4, 4), (300, 4, 4), (4, 4)], ids=str)
def test_invert_pose(target: Target, shape: tuple[int, ...]) -> None:
    check(target, InvertPose(), torch.randn(shape), torch.randn(shape).mT)


def test_bert_b1_s128(gpu_target: Target) -> None:
    check(gpu_target, *build("bert-b1-s128", "cpu"), allowance=False)


def run_python(*arguments: str, **environment: str) -> str:
    result = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_benchmarks_check_the_result_and_name_the_hardware() -> None:
    rows = [json.loads(line) for line in run_python("-m", "benchmarks", "invert-pose", "--json").splitlines()]

    assert [row["contender"] for row in rows][:2] == ["castiron", "eager"]
    assert rows[0]["error_ratio"] is not None
    for row in rows:
        assert row["single_call_ms"] > 0
        assert torch.__version__ in row["hardware"]


def test_demo_uses_seeded_weights_without_the_hub(tmp_path: Path) -> None:
    printed = run_python("examples/python/rank_sentences.py", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))

    assert "Using seeded weights" in printed
    difference = printed.partition("Largest difference from eager PyTorch:")[2].split()[0]
    assert float(difference) < (1e-3 if torch.cuda.is_available() else 1e-6)
