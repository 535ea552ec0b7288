"""Eager calls of castiron.ops skip PyTorch's dispatcher, but only where nothing can tell."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

import castiron
from castiron import ops
from operator_support import int32, randn, results_and_gradients
from support import assert_same_bits

pytestmark = pytest.mark.usefixtures("cpu_target")
OPERATOR = torch.ops.castiron.compress.default


def operands():
    return *(randn(rows, 6, dtype=torch.float32) for rows in (8, 8, 4)), int32([0, 8])


def pool(*tensors):
    return ops.compress(*tensors, total_comp=2)


def test_both_ways_agree():
    tensors = operands()
    assert type(pool(*tensors).grad_fn) is not type(OPERATOR(*tensors, 2, 1).grad_fn)
    assert_same_bits(
        results_and_gradients(pool, tensors, {}), results_and_gradients(OPERATOR, (*tensors, 2, 1), {})
    )


def test_a_second_derivative_is_refused():
    kv, *others = operands()
    (gradient,) = torch.autograd.grad(pool(kv, *others).sum(), kv, create_graph=True)
    with pytest.raises(castiron.Error, match="compress_backward has no derivative"):
        gradient.sum().backward()


def test_special_arguments_are_still_converted():
    kv, *others = operands()
    assert_same_bits(pool(torch._neg_view(kv), *others), pool(-kv, *others))
    assert pool(*(tensor.to("meta") for tensor in (kv, *others))).shape == (2, 6)
    assert_same_bits(ops.compress(kv, *others, total_comp=torch.tensor(2)), pool(kv, *others))


def test_tracers_modes_and_the_profiler_see_the_operator():
    seen = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    tensors = operands()
    with Watcher():
        pool(*tensors)
    assert OPERATOR in seen
    assert OPERATOR in [node.target for node in make_fx(pool)(*tensors).graph.nodes]
    with torch.autograd.profiler.profile() as profile:
        pool(*tensors)
    assert OPERATOR.name() in [event.name for event in profile.function_events]
    assert_same_bits(torch.compile(pool, backend="eager", fullgraph=True)(*tensors), pool(*tensors))
