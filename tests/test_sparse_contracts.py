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

import castiron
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


def select_case(size):
    def select(q, k, w):
        return ops.indexer_select(q, k, w, 33, ratio=2)

    return select, indexer.operands(3, size * 80, size * 50)


def loss_case(size):
    def loss(q, k, w, indices, target, lengths):
        return ops.indexer_loss(q, k, w, indices, target, topk_length=lengths, sm_scale=0.7, loss_coeff=3.0)

    return loss, (
        *indexer.loss_operands(queries=size * 30),
        torch.randint(30, (2, size * 30), dtype=torch.int32),
    )


def sparse_case(size):
    return sparse.attend, sparse.operands(queries=size * 23, slots=size * 20 + 50)


def target_case(size):
    q, kv, indices, *_ = sparse.operands(queries=size * 23)
    return ops.indexer_target, (q, kv, indices, torch.randn(q.shape[:2]))


def block_sparse_case(size):
    def attend(q, k, v, index, counts):
        return block_sparse.attend(q, k, v, index, q2k_block_nums=counts)

    *qkv, index = block_sparse.operands(size * 130, size * 150, 128)
    return attend, (*qkv, index, block_sparse.counts_for(index))


CASES = [
    compress_case,
    top_k_case,
    scores_case,
    select_case,
    loss_case,
    sparse_case,
    target_case,
    block_sparse_case,
]


class OwnCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "castiron":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", CASES)
def test_opcheck(default_target, case):
    function, arguments = case(1)
    arguments = on_target(default_target, arguments)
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


def assert_replays(target, function, captured, fresh):
    def run(arguments):
        results = pytree.tree_leaves(function(*arguments))
        differentiable = [result for result in results if result.requires_grad]
        inputs = [argument for argument in arguments if argument.requires_grad]
        seeds = [torch.ones_like(result) for result in differentiable]
        return results, torch.autograd.grad(differentiable, inputs, seeds) if differentiable else ()

    captured, fresh = on_target(target, (captured, fresh))
    graph = torch.cuda.CUDAGraph()
    with calling(target):
        expected = run(fresh)
        with torch.cuda.graph(graph):
            actual = run(captured)
    graph.replay()
    with torch.no_grad():
        for old, new in zip(captured, fresh, strict=True):
            old.copy_(new)
    graph.replay()
    assert_same_bits(actual, expected)


@pytest.mark.parametrize("case", CASES)
def test_a_captured_graph_replays_with_new_data(gpu_target, case):
    function, first = case(12)
    assert_replays(gpu_target, function, first, case(12)[1])


@pytest.mark.parametrize(("ratio", "coff"), [(4, 2), (128, 1)])
def test_a_captured_compressor_replays_with_fewer_rows(gpu_target, ratio, coff):
    full, emptier = (
        (*compress.operands(2048, ratio, coff * 128), prefix_sums(lengths))
        for lengths in ([1024, 512, 512], [300, 0, 515])
    )
    assert_replays(gpu_target, partial(ops.compress, coff=coff, total_comp=2048 // ratio), full, emptier)


def test_a_first_call_under_capture_is_refused(hopper):
    """No other test has this ratio, so the call would compile. The capture itself is left unharmed."""
    arguments = on_target(hopper, (*compress.operands(100, 5, 128), int32([0, 100])))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = arguments[-1] * 2
        with pytest.raises(castiron.Error, match="Call it once before"):
            ops.compress(*arguments, total_comp=20)
    graph.replay()
    assert doubled.tolist() == [0, 200]


def all_operators(kv, ape, bounds, q, k, w, heads, rows, indices, x, block_index):
    """Forward and backward, at the widths of real models."""
    results = []
    for coff, own_ape in ((2, ape[:4]), (1, ape)):
        pooled = ops.compress(kv, kv, own_ape, bounds, coff=coff, total_comp=8)
        results += CASTIRON.compress_backward(pooled, kv, kv, own_ape, bounds, coff)

    scores = ops.indexer_scores(q, k, w)[0]
    results += ops.indexer_top_k(scores, indices[:, 0], 2048)
    results += ops.indexer_select(q, k, w, 2048)
    slots = indices[None], scores[None, :, :640], None, None, None, False, 1.0, 1.0
    results += CASTIRON.indexer_loss_backward(q, k, w, *slots, scores[0, 0])

    for width in (512, 576):
        own = heads[..., :width], rows[:, :width], indices
        out, lse = ops.sparse_attention(*own, return_lse=True)
        results += CASTIRON.sparse_attention_backward(out, None, *own, None, None, out, lse, 0.1)
        results.append(ops.indexer_target(*own, lse))

    for block_size in (64, 128):
        lists = block_index[:, :, : x.shape[2] // block_size], None, None, None, block_size, 0.1, "bhsd"
        out, lse = CASTIRON.block_sparse_attention(x, x, x, *lists)
        results += CASTIRON.block_sparse_attention_backward(x, x, x, *lists, out, lse, out, None)
    return results


def test_kernels_do_not_spill(gpu_target):
    def empty(*shape, dtype=torch.bfloat16):
        return torch.empty(shape, dtype=dtype)

    arguments = (
        *(empty(4096, 1024), empty(128, 1024, dtype=torch.float32), int32([0, 4096])),
        *(empty(1, 1100, 64, 128), empty(1, 9000, 128), empty(1, 1100, 64)),
        *(empty(1100, 64, 576), empty(2048, 576), empty(1100, 640, dtype=torch.int32)),
        *(empty(1, 2, 4096, 128), empty(1, 2, 64, 8, dtype=torch.int32)),
    )
    steps = kinds(build(gpu_target, all_operators, arguments))
    assert ("slot_gradients_on_warps" in steps) == gpu_target.portable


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


def test_the_gradients_of_keys_are_summed_in_bounded_memory(hopper):
    def gradients(q, kv, indices, lse):
        return CASTIRON.sparse_attention_backward(q, None, q, kv, indices, None, None, q, lse, 0.1)

    q, kv = (torch.empty(*shape, 128, dtype=torch.bfloat16) for shape in ((8192, 64), (8192,)))
    compiled = build(
        hopper, gradients, (q, kv, torch.empty(8192, 1024, dtype=torch.int32), torch.empty(8192, 64))
    )
    assert kinds(compiled).count("slot_gradients_on_warpgroups") == kinds(compiled).count("add_terms") == 8
    assert compiled.report().memory.example_scratch_bytes < 4 * q.nbytes


@pytest.mark.parametrize("wants_grad_q", [True, False])
def test_compiled_gradients_are_the_eager_ones_on_a_gpu(gpu_target, wants_grad_q):
    """The rounds fill `grad_q` in place, here in scratch memory, and whether or not it is wanted."""

    def model(q, kv, indices, sinks):
        out, lse = ops.sparse_attention(q, kv, indices, attn_sink=sinks, return_lse=True)
        grad_q, grad_kv, _ = CASTIRON.sparse_attention_backward(
            q, None, q, kv, indices, None, sinks, out, lse, 0.1
        )
        return grad_q.flip(0) if wants_grad_q else out, grad_kv

    tensors = [tensor.detach() for tensor in sparse.operands(300, width=128, slots=400)[:4]]
    arguments = tuple(on_target(gpu_target, tensors))
    with calling(gpu_target):
        assert_same_bits(build(gpu_target, model, arguments)(*arguments), model(*arguments))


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
