"""What all the sparse-attention operators promise: registration, repeatability, capture and compilation."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import test_block_sparse_attention as block_sparse
import test_compress as compress
import test_indexer as indexer
import test_sparse_attention as sparse
from castiron import ops
from operator_support import calling, int32, on_target, prefix_sums, results_and_gradients
from support import assert_same_bits, build, kinds, runnable

CASTIRON = torch.ops.castiron


def compress_case(size):
    """The true number of rows varies, and the shapes do not."""
    lengths = [int(length) for length in torch.randint(size * 70, (3,))]
    arguments = *compress.operands(size * 210, 4, 256), prefix_sums(lengths)
    return partial(ops.compress, coff=2, total_comp=size * 53), arguments


def top_k_case(size):
    lengths = torch.randint(size * 3000, (size * 4,), dtype=torch.int32)
    return partial(ops.indexer_top_k, top_k=705), (torch.randn(size * 4, size * 3000), lengths)


def scores_case(size):
    def scores(q, k, w, offsets):
        return ops.indexer_scores(q, k, w, ratio=4, q_causal_offsets=offsets, sm_scale=0.5)

    return scores, (*indexer.operands(3, size * 20, size * 30), int32([0, 90, 10**6]))


def loss_case(size):
    def loss(q, k, w, indices, target, lengths):
        return ops.indexer_loss(q, k, w, indices, target, topk_length=lengths, sm_scale=0.7, loss_coeff=3.0)

    return loss, (
        *indexer.loss_operands(queries=size * 30),
        torch.randint(30, (2, size * 30), dtype=torch.int32),
    )


def sparse_case(size):
    return sparse.attend, sparse.operands(queries=size * 23)


def block_sparse_case(size):
    def attend(q, k, v, index, counts):
        return block_sparse.attend(q, k, v, index, q2k_block_nums=counts)

    *qkv, index = block_sparse.operands(size * 130, size * 150, 128)
    return attend, (*qkv, index, block_sparse.counts_for(index))


CASES = [compress_case, top_k_case, scores_case, loss_case, sparse_case, block_sparse_case]


class OwnCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "castiron":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", CASES)
def test_opcheck(cpu_target, case):
    function, arguments = case(1)
    with OwnCalls() as recorded:
        function(*arguments)
    ((op, args),) = recorded.calls
    args = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), args)
    torch.library.opcheck(op, args)


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_repeat(target, case):
    function, arguments = case(20 if target.is_gpu else 1)
    arguments = on_target(target, arguments)
    with calling(target):
        first = results_and_gradients(function, arguments, {})
        for _ in range(19):
            assert_same_bits(results_and_gradients(function, arguments, {}), first)


@pytest.mark.parametrize("case", CASES)
def test_a_captured_graph_replays_with_new_data(gpu_target, case):
    def run(arguments):
        results = pytree.tree_leaves(function(*arguments))
        differentiable = [result for result in results if result.requires_grad]
        inputs = [argument for argument in arguments if argument.requires_grad]
        seeds = [torch.ones_like(result) for result in differentiable]
        return results, torch.autograd.grad(differentiable, inputs, seeds) if differentiable else ()

    function, first = case(4)
    captured, fresh = on_target(gpu_target, (first, case(4)[1]))
    graph = torch.cuda.CUDAGraph()
    with calling(gpu_target):
        expected = run(fresh)
        with torch.cuda.graph(graph):
            actual = run(captured)
    with torch.no_grad():
        for old, new in zip(captured, fresh, strict=True):
            old.copy_(new)
    graph.replay()
    assert_same_bits(actual, expected)


def all_operators(kv, ape, bounds, q, k, w, heads, rows, indices, x, block_index):
    """Forward and backward, at the widths of real models."""
    results = []
    for coff, own_ape in ((2, ape[:4]), (1, ape)):
        pooled = ops.compress(kv, kv, own_ape, bounds, coff=coff, total_comp=8)
        results += CASTIRON.compress_backward(pooled, kv, kv, own_ape, bounds, coff)

    scores = ops.indexer_scores(q, k, w)[0]
    results += ops.indexer_top_k(scores, indices[:, 0], 2048)
    results += ops.indexer_select(q, k, w, 2048)

    out, lse = ops.sparse_attention(heads, rows, indices, return_lse=True)
    results += CASTIRON.sparse_attention_backward(out, None, heads, rows, indices, None, None, out, lse, 0.1)

    lists = block_index, None, None, None, 128, 0.1, "bhsd"
    out, lse = CASTIRON.block_sparse_attention(x, x, x, *lists)
    return *results, *CASTIRON.block_sparse_attention_backward(x, x, x, *lists, out, lse, out, None)


def test_kernels_do_not_spill(gpu_target):
    def empty(*shape, dtype=torch.bfloat16):
        return torch.empty(shape, dtype=dtype)

    arguments = (
        *(empty(4096, 1024), empty(128, 1024, dtype=torch.float32), int32([0, 4096])),
        *(empty(1, 1100, 64, 128), empty(1, 9000, 128), empty(1, 1100, 64)),
        *(empty(1100, 64, 576), empty(2048, 576), empty(1100, 640, dtype=torch.int32)),
        *(empty(1, 2, 4096, 128), empty(1, 2, 32, 8, dtype=torch.int32)),
    )
    steps = kinds(build(gpu_target, all_operators, arguments))
    assert ("slot_terms" in steps) != gpu_target.portable


def test_a_compiled_model_takes_other_sizes(default_target):
    """Also where a size comes from the data, and is 0."""

    def model(kv, ape, bounds, q, block_index):
        pooled = ops.compress(kv, kv, ape, bounds, coff=2)
        return pooled, ops.block_sparse_attention(q, q, q, block_index, sparse_block_size=64)

    def arguments(lengths, tokens):
        blocks = torch.randint(3, (1, 2, -(-tokens // 64), 2))
        tensors = (
            torch.randn(sum(lengths), 16),
            torch.randn(4, 16),
            prefix_sums(lengths),
            torch.randn(1, 2, tokens, 16),
        )
        return *tensors, blocks

    auto = torch.export.Dim.AUTO
    dynamic_shapes = {0: auto}, None, {0: auto}, {2: auto}, {2: auto}
    compiled = runnable(default_target, model, arguments([9, 31], 200), dynamic_shapes=dynamic_shapes)
    for other in on_target(default_target, [arguments([9, 24, 37], 130), arguments([3, 2], 400)]):
        assert_same_bits(compiled(*other), model(*other))


def test_selection_never_holds_all_the_scores(cpu_target):
    def select(q, k, w):
        return ops.indexer_select(q, k, w, 512)

    tokens = 65536
    arguments = torch.empty(1, tokens, 64, 2), torch.empty(1, tokens, 2), torch.empty(1, tokens, 64)
    scratch = build(cpu_target, select, arguments).report().memory.example_scratch_bytes
    assert scratch < 1200 * tokens * 4


def test_the_example_trains_and_runs_as_an_engine(default_target):
    if not default_target.can_run:
        pytest.skip("no GPU")
    example = Path(__file__).parent.parent / "examples/python/sparse_layer.py"
    command = [sys.executable, example, "--device", default_target.device]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    losses = [float(loss) for loss in re.findall(r": loss ([\d.]+)", output)]
    assert losses[-1] < 0.8 * losses[0]
    # In bfloat16, a score that rounds differently can select another group.
    assert float(output.split()[-1]) < (0.1 if default_target.is_gpu else 1e-5)
