"""The castiron command and the C++ example: the same bits as Python, with neither Python nor libtorch."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import castiron
from commands import PROGRAMS, export_to_file, refuse, succeed
from models import ENCODER_SHAPES, encoder, encoder_inputs, mystery
from support import NO_GPU, Target, assert_same_bits, build, runnable

pytestmark = pytest.mark.usefixtures("fresh_folder")


def outputs_in(path: str) -> list[Tensor]:
    """In the engine's order."""
    tensors = load_file(path)
    return [
        tensors[output["name"]]
        for output in json.loads(succeed("castiron inspect model.iron --json"))["outputs"]
    ]


def test_compile_and_run_give_the_same_bits_as_python(target: Target) -> None:
    model = encoder()
    export_to_file(model, encoder_inputs(), ENCODER_SHAPES)
    options = f"--target {target.compile_target} {'--portable' if target.portable else ''}"
    succeed(f"castiron compile model.pt2 -o model.iron {options}")
    compiled = runnable(target, model, encoder_inputs(), dynamic_shapes=ENCODER_SHAPES)

    ids, extra = encoder_inputs(3, 50)
    np.save("ids.npy", ids.numpy())
    np.save("extra.npy", np.asfortranarray(extra.numpy()))
    succeed("castiron run model.iron --input ids=ids.npy --input extra=extra.npy -o out.safetensors")

    inputs = ids.to(target.device), extra.to(target.device)
    assert_same_bits(outputs_in("out.safetensors"), compiled(*inputs))
    assert_same_bits(castiron.load("model.iron")(*inputs), compiled(*inputs))


def test_target_defaults_to_where_the_program_was_exported(target: Target) -> None:
    if not target.can_run:
        pytest.skip("no GPU to export on")
    export_to_file(torch.nn.Linear(8, 8).to(target.device), (torch.ones(2, 8, device=target.device),))
    succeed("castiron compile model.pt2 -o model.iron")
    assert json.loads(succeed("castiron inspect model.iron --json"))["target"]["device"] == target.device


def test_every_dtype_goes_in_and_out(cpu_target: Target) -> None:
    dtypes = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "bfloat16"]
    shapes = [(3,), (), (2, 1, 3), (0, 2), (5, 3)] * 2
    inputs = [
        (torch.rand(shape) * 100).to(getattr(torch, dtype))
        for dtype, shape in zip(dtypes, shapes, strict=True)
    ]
    named = {f"x_{index}": tensor for index, tensor in enumerate(inputs)}
    build(cpu_target, lambda *x: [each.clone() for each in x], tuple(inputs)).save("model.iron")

    save_file(named, "all.safetensors", metadata={"note": "ignored"})
    succeed("castiron run model.iron --input all.safetensors -o first.safetensors")
    assert_same_bits(outputs_in("first.safetensors"), inputs)

    options = ["--input x_9=all.safetensors"]  # NumPy has no bfloat16
    for index, (name, tensor) in enumerate(list(named.items())[:-1]):
        with open(f"{name}.npy", "wb") as file:
            array = tensor.numpy().astype(tensor.numpy().dtype.newbyteorder("<>"[index % 2]))
            np.lib.format.write_array(file, array, version=(1 + index % 3, 0))
        options.append(f"--input {name}={name}.npy")
    succeed(f"castiron run {' '.join(options)} model.iron -o second.safetensors")
    assert_same_bits(outputs_in("second.safetensors"), inputs)


def test_float8_complex_and_integer_inputs(cpu_target: Target) -> None:
    def forward(small: Tensor, wide: Tensor, count: int) -> Any:
        return small.T, small.float().to(torch.float8_e5m2), wide.to(torch.complex64), wide.real * count

    inputs = torch.randn(3, 4).to(torch.float8_e4m3fn), torch.randn(5, dtype=torch.complex128), 7
    shapes = (None, None, torch.export.Dim.DYNAMIC)
    export_to_file(forward, inputs, shapes)
    save_file({"small": inputs[0], "count": torch.tensor(9)}, "inputs.safetensors")
    np.save("wide.npy", inputs[1].numpy().astype(">c16"))
    succeed("castiron compile model.pt2 -o model.iron")
    succeed("castiron run model.iron -i inputs.safetensors -i wide=wide.npy -o out.safetensors")
    succeed("castiron bench model.iron --calls 2")

    loaded = castiron.load("model.iron")
    outputs = load_file("out.safetensors")
    expected = forward(*inputs[:2], 9)
    assert_same_bits([outputs[spec["name"]] for spec in loaded.report().data["outputs"]], expected)
    assert_same_bits(loaded(*inputs[:2], 9), expected)


def test_host_operators_and_tied_weights(cpu_target: Target) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64))
    model[2].weight = model[0].weight
    x = torch.randn(2, 64)
    export_to_file(model, (x,))
    refuse("castiron compile model.pt2 -o model.iron --host-op relu", "not an operator's schema")
    command = [PROGRAMS / "castiron", "compile", "model.pt2", "-o", "model.iron"]
    subprocess.run([*command, "--host-op", str(torch.ops.aten.relu.default._schema)], check=True)
    refuse("castiron bench model.iron", r"calls aten\.relu\.default on the host")

    loaded = castiron.load("model.iron")
    torch.testing.assert_close(loaded(x), model(x))
    assert loaded.report().memory.weight_bytes < 1.5 * model[0].weight.nbytes


def test_written_inputs_and_repeated_outputs_are_all_saved(cpu_target: Target) -> None:
    def model(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        total = x.mul_(2) + y
        return total, total, y

    x, y = torch.ones(3), torch.full((3,), 5.0)
    build(cpu_target, model, (x, y)).save("model.iron")
    save_file({"x": x, "y": y}, "in.safetensors")
    succeed("castiron run model.iron --input in.safetensors -o out.safetensors")

    assert_same_bits(outputs_in("out.safetensors"), [2 * x + y, 2 * x + y, y])
    assert_same_bits(load_file("out.safetensors")["x"], 2 * x)


def test_inspect_and_bench(target: Target) -> None:
    compiled = build(target, encoder(), encoder_inputs(), dynamic_shapes=ENCODER_SHAPES)
    compiled.save("model.iron")
    assert json.loads(succeed("castiron inspect model.iron --json")) == compiled.report().data
    assert succeed("castiron inspect model.iron").rstrip() == str(compiled.report())
    if not target.can_run:
        refuse("castiron bench model.iron", "GPU|CUDA")
        pytest.skip(NO_GPU)

    printed = succeed("castiron bench model.iron --calls 5")
    assert "input extra: float16 [2, 24, 128]" in printed
    assert re.search(r"median \d+\.\d+ ms", printed)


def test_a_trace_has_each_step_and_its_floor(target: Target) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.LayerNorm(512), torch.nn.Linear(512, 256))
    compiled = runnable(target, model, torch.randn(64, 256))
    compiled.save("model.iron")
    printed = succeed("castiron bench model.iron --calls 2 --trace trace.json --bandwidth 1 --teraflops 1000")

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["nodes"] for event in events] == [
        step.label for step in compiled.report().plans[0].steps
    ]
    assert all(event["dur"] > 0 and event["name"] in printed for event in events)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    assert sum(event["args"]["operations"] for event in events) == 2 * 2 * 64 * 256 * 512
    norm = next(event["args"] for event in events if "reduction" in event["name"])
    assert norm["floor_us"] == pytest.approx(2 * 64 * 512 * 4 / 1000, rel=0.05)
    refuse("castiron bench model.iron --calls 1 --trace missing/trace.json", "missing")


def test_bad_archives() -> None:
    compile_command = "castiron compile model.pt2 -o model.iron"
    Path("model.iron").write_text("an earlier engine")
    refuse(compile_command, "model.pt2", "No such file")

    Path("model.pt2").write_text("not an archive")
    refuse(compile_command, "model.pt2", "(?i)zip|archive")

    export_to_file(torch.nn.Linear(64, 64), (torch.ones(2, 64),))
    refuse(f"{compile_command} --target tpu", "tpu")
    refuse("castiron compile model.pt2 -o absent/model.iron --target sm_90", "absent/model.iron")
    Path("model.pt2").write_bytes(Path("model.pt2").read_bytes()[:-5000])
    refuse(compile_command, "model.pt2", "truncated")

    export_to_file(lambda x: mystery(x), (torch.ones(2),))
    refuse(compile_command, "castiron_tests.mystery")


@pytest.mark.parametrize("command", ["inspect {}", "bench {}", "run {} -o out.safetensors"])
def test_bad_engines(command: str) -> None:
    build(Target("cuda"), lambda x: x + 1, torch.ones(3)).save("whole.iron")
    Path("short.iron").write_bytes(Path("whole.iron").read_bytes()[:-100])
    Path("foreign.iron").write_text("not an engine, though long enough to be taken for one. " * 10)

    for name, cause in [
        ("absent", "No such file"),
        ("short", "truncated"),
        ("foreign", "not a Castiron engine"),
    ]:
        refuse("castiron " + command.format(f"{name}.iron"), f"{name}.iron", cause)


def test_bad_inputs(target: Target) -> None:
    runnable(target, lambda x: x + 1, torch.ones(2, 3)).save("model.iron")
    Path("out.safetensors").write_text("an earlier result")
    np.save("good.npy", np.ones((2, 3), np.float32))
    np.save("shape.npy", np.ones((2, 4), np.float32))
    np.save("dtype.npy", np.ones((2, 3), np.float64))
    np.save("unsigned.npy", np.ones((2, 3), np.uint32))
    np.save("pickle.npy", np.array([{}], dtype=object))
    save_file({"a": torch.ones(2, 3), "b": torch.ones(2, 3)}, "two.safetensors")
    Path("short.npy").write_bytes(Path("good.npy").read_bytes()[:-1])
    Path("short.safetensors").write_bytes(Path("two.safetensors").read_bytes()[:-1])
    Path("huge.npy").write_bytes(
        Path("good.npy").read_bytes().replace(b"(2, 3), }" + b" " * 18, b"(2, %d), }" % 2**62)
    )

    for options, *causes in [
        ("", "'x' is missing"),
        ("-i y=good.npy", "no input 'y'"),
        ("-i good.npy", "NAME=good.npy"),
        ("-i x=good.npy -i x=good.npy", "twice"),
        ("-i x=shape.npy", "'x'", "4", "3"),
        ("-i x=dtype.npy", "'x'", "float64", "float32"),
        ("-i x=absent.npy", "absent.npy", "No such file"),
        ("-i x=short.npy", "short.npy", "truncated"),
        ("-i x=huge.npy", "huge.npy", "shape"),
        ("-i x=unsigned.npy", "<u4"),
        ("-i x=pickle.npy", "dtype"),
        ("-i x=model.iron", "model.iron", ".npy"),
        ("-i x=two.safetensors", "none is named 'x'"),
        ("-i short.safetensors", "short.safetensors", "truncated"),
    ]:
        refuse(f"castiron run model.iron {options} -o out.safetensors", *causes)


def test_usage_errors() -> None:
    refuse("castiron", "subcommand")
    refuse("castiron compile model.pt2", "--output")
    refuse("castiron bench model.iron --calls 0", "--calls")
