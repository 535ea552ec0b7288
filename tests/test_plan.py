"""What the compiler decides: kernel counts, fusions and memory. These need no GPU."""

from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from transformers import BertConfig, BertModel

from benchmarks import workloads
from benchmarks.cases import first_result
from support import Target, build, check, kinds

HOPPER = Target("cuda")
PORTABLE = Target("cuda-portable")


def small_bert(layers):
    config = BertConfig(vocab_size=99, hidden_size=128, num_attention_heads=2, num_hidden_layers=layers)
    model = first_result(BertModel(config, add_pooling_layer=False))
    return model.half().eval(), (torch.randint(99, (2, 16)), torch.ones(2, 16, dtype=torch.int64))


def test_bert_takes_seven_of_our_own_kernels_a_layer():
    model, inputs = workloads.build("bert-b1-s128", "cpu")
    compiled = build(HOPPER, model, inputs)

    layer = ["matmul", "attention", "matmul", "reduction", "matmul", "matmul", "reduction"]
    assert kinds(compiled) == ["reduction", *layer * 12]
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    assert compiled.report().memory.weight_bytes < 1.01 * weight_bytes


def test_a_gated_block_is_a_norm_and_two_matmuls():
    block = workloads.GatedBlock(width=128, inner=192)
    assert kinds(build(HOPPER, block, torch.randn(300, 128))) == ["reduction", "matmul", "matmul"]


def test_matmuls_with_epilogues_of_their_own_are_not_joined():
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(64, 64), nn.Linear(64, 64)

        def forward(self, x):
            return self.first(x).relu(), self.second(x).tanh()

    assert kinds(build(HOPPER, Heads().half(), torch.randn(8, 64).half())) == ["matmul", "matmul"]


def test_each_size_class_keeps_the_fusions():
    sizes = {0: Dim("batch", max=8)}
    compiled = build(HOPPER, *small_bert(2), dynamic_shapes=((sizes, sizes),))
    assert [len(plan.steps) for plan in compiled.report().plans] == [1 + 2 * 7] * 3  # 16, 64 and 128 tokens


def test_size_classes_follow_the_tokens_though_the_example_has_few():
    def logits(x, weight, vocabulary):
        return F.linear(F.linear(x, weight).cumsum(0)[-1:], vocabulary)

    example = tuple(torch.randn(rows, 64).half() for rows in (2, 64, 4096))
    compiled = build(HOPPER, logits, example, dynamic_shapes=({0: Dim("tokens", max=64)}, None, None))
    assert len(compiled.report().plans) == 2


def test_more_layers_need_no_more_kernels_or_scratch():
    shallow, deep = (build(HOPPER, *small_bert(layers)).report() for layers in (2, 6))
    assert len(deep.kernels) == len(shallow.kernels)
    assert deep.memory.example_scratch_bytes <= 1.5 * shallow.memory.example_scratch_bytes


def test_the_portable_path_uses_the_library_for_matmuls():
    counts = Counter(kinds(build(PORTABLE, *small_bert(1))))
    assert (counts["library_matmul"], counts["matmul"], counts["attention"]) == (4, 0, 1)


def test_writes_through_views_and_a_tiny_matmul_are_one_kernel(target):
    assert kinds(build(target, *workloads.build("invert-pose", "cpu"))) == ["loop"]


def test_a_norm_and_the_ops_around_it_are_one_kernel(target):
    def block(x, y):
        return F.layer_norm(x + y.tanh(), (300,)).softmax(-1) * 2

    assert kinds(build(target, block, tuple(torch.randn(2, 50, 300)))) == ["reduction"]


def test_dead_code_and_repeated_work_are_removed(target):
    def wasteful(x, weight):
        (x @ weight).exp()
        return x @ weight.T + x @ weight.T

    compiled = build(target, wasteful, tuple(torch.randn(2, 64, 64)))
    assert kinds(compiled) == ["library_matmul", "loop"]


def test_work_on_weights_runs_once_at_load(target):
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.log_scale = nn.Parameter(torch.randn(100, 256))

        def forward(self, x):
            return x * self.log_scale.exp().sum(0)

    report = check(target, Scale(), torch.randn(100, 256)).report()
    assert [step.kind for step in report.prepare] == ["reduction"]
    assert [step.kind for step in report.plans[0].steps] == ["loop"]


@pytest.mark.parametrize(
    "switches",
    [
        "fusion,reuse-buffers,vectors,common-subexpressions,cuda-graphs",
        "join-matmuls,hoist-constants,split-matmuls,fused-attention,dependent-launch",
    ],
)
def test_results_hold_with_optimisations_off(target, switches, monkeypatch):
    monkeypatch.setenv("CASTIRON_DISABLE", switches)
    check(target, *small_bert(1))
