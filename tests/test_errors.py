"""Every failure in Python is a castiron.Error that names its cause, and leaves nothing half done."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import castiron
from models import ENCODER_SHAPES, VOCABULARY, Accumulator, encoder, encoder_inputs, mystery
from support import Call, Target, as_module, assert_same_bits, build, runnable


def refused(*words: str) -> Any:
    """Expects a castiron.Error whose message has all of the patterns, in any order."""
    return pytest.raises(castiron.Error, match="(?s)" + "".join(f"(?=.*{word})" for word in words))


@pytest.fixture
def engine_file(cpu_target: Target, tmp_path: Path) -> Path:
    path = tmp_path / "model.iron"
    build(cpu_target, nn.Linear(64, 64), torch.randn(2, 64)).save(path)
    return path


def test_missing_file(tmp_path: Path) -> None:
    with refused("absent.iron", "No such file"):
        castiron.load(tmp_path / "absent.iron")


def test_truncated_file(engine_file: Path) -> None:
    whole = engine_file.read_bytes()
    for length in (0, 4, 20, 100, len(whole) // 2, len(whole) - 1):
        engine_file.write_bytes(whole[:length])
        with refused("model.iron", "(truncated|empty)"):
            castiron.load(engine_file)


def test_damaged_weight(engine_file: Path) -> None:
    damaged = bytearray(engine_file.read_bytes())
    weight = castiron.load(engine_file).state_dict()["weight"].numpy().tobytes()
    damaged[damaged.index(weight) + 100] ^= 1
    engine_file.write_bytes(damaged)
    with refused("model.iron", "damaged"):
        castiron.load(engine_file)


def test_foreign_file(tmp_path: Path) -> None:
    torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "model.pt2")
    with refused("model.pt2", "not a Castiron engine"):
        castiron.load(tmp_path / "model.pt2")


def test_failed_save_leaves_nothing(engine_file: Path, tmp_path: Path) -> None:
    compiled = castiron.load(engine_file)
    (tmp_path / "folder").mkdir()
    for path in (tmp_path / "absent" / "model.iron", tmp_path / "folder"):
        with refused(path.name):
            compiled.save(path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "model.iron"]


def test_unknown_op() -> None:
    with refused("castiron_tests.mystery"):
        castiron.compile(as_module(lambda x: mystery(x) * 2), (torch.ones(3),), strict=True)


def test_export_failure_keeps_its_cause() -> None:
    with refused("torch.export failed", "data-dependent") as failure:
        castiron.compile(as_module(lambda x: x if x.sum() > 0 else -x), (torch.ones(3),))
    assert failure.value.__cause__ is not None


def test_wrong_options() -> None:
    model, inputs = nn.Linear(2, 2), (torch.ones(2),)
    with refused("unknown target 'tpu'"):
        castiron.compile(model, inputs, target="tpu")
    with refused("sm_35"):
        castiron.compile(model, inputs, target="sm_35")
    with refused("cuda:99"):
        castiron.compile(model, inputs, target="cuda:99")
    with refused("pass it alone"):
        castiron.compile(torch.export.export(model, inputs), inputs)


def test_wrong_tensors(target: Target) -> None:
    compiled = runnable(target, encoder(), encoder_inputs(), dynamic_shapes=ENCODER_SHAPES)
    ids, extra = encoder_inputs(device=target.device)
    expected = compiled(ids, extra)

    with refused("'ids'", "300", "256"):
        compiled(*encoder_inputs(2, 300, device=target.device))
    with refused("'extra'", "127", "128"):
        compiled(ids, extra[..., :127])
    with refused("'extra'", "23", "24"):
        compiled(ids, extra[:, :23])
    with refused("'ids'", r"\[24\]"):
        compiled(ids[0], extra)
    with refused("'extra'", "float32", "float16"):
        compiled(ids, extra.float())
    with refused("'extra'", "meta"):
        compiled(ids, extra.to("meta"))
    with refused("'extra'", "strided"):
        compiled(ids, extra.to_sparse())
    with refused("'ids'", "must be a torch.Tensor", "list"):
        compiled(ids.tolist(), extra)
    with refused("'extra'", "resolve_neg"):
        compiled(ids, torch._neg_view(extra))
    if target.is_gpu:
        with refused("'ids'", "cpu", "cuda:0"):
            compiled(ids.cpu(), extra)

    assert_same_bits(compiled(ids, extra), expected)


def test_refused_call_changes_no_buffer(target: Target) -> None:
    compiled = runnable(target, Accumulator(), torch.ones(3, 5))
    with refused("'x'"):
        compiled(torch.ones(3, 6, device=target.device))
    assert not compiled.state_dict()["total"].any()


def test_index_out_of_range(cpu_target: Target) -> None:
    ids, extra = encoder_inputs()
    compiled = runnable(cpu_target, encoder(), (ids, extra))
    with refused("out of range"):
        compiled(ids + VOCABULARY, extra)


def test_wrong_arguments(cpu_target: Target) -> None:
    def model(x: Tensor, pair: list[Tensor], scale: Any = 1, mask: Any = None) -> Tensor:
        return (x + pair[0] + pair[1]) * scale

    x = torch.ones(3)
    compiled = runnable(cpu_target, model, Call((x, [x, x]), {"scale": 2}))

    with refused("'pair' is missing"):
        compiled(x, scale=2)
    with refused("5 positional"):
        compiled(x, [x, x], 2, None, None)
    with refused("'x' was given twice"):
        compiled(x, [x, x], 2, x=x)
    with refused("'mask'", "compiled for"):
        compiled(x, [x, x], 2, mask=x)
    with refused("'pair' must be laid out"):
        compiled(x, [x, x, x], 2)
    for scale in (3, 2.0, x):
        with refused("'scale'", "compiled for 2"):
            compiled(x, [x, x], scale)
    with refused("'scale' is 1"):
        compiled(x, [x, x])


def test_backward(target: Target) -> None:
    compiled = runnable(target, nn.Linear(8, 8), torch.ones(2, 8))
    x = torch.ones(2, 8, device=target.device, requires_grad=True)
    loss = compiled(x).sum() + x.sum()
    with refused("no backward"):
        loss.backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_tracing_and_forward_derivatives(device: str) -> None:
    x = torch.ones(2, 8, device=device)
    compiled = castiron.compile(nn.ReLU(), (x,))
    tracers = [lambda: make_fx(compiled)(x), lambda: torch.export.export(nn.Sequential(compiled), (x,))]
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has dropped it
        tracers.append(lambda: torch.jit.trace(compiled, x))
    for trace in tracers:
        with refused("cannot be traced"):
            trace()
    with forward_ad.dual_level():
        assert_same_bits(compiled(x), x)
        with refused("no forward-mode derivative"):
            compiled(forward_ad.make_dual(x, x))
