"""Runs one random program through Castiron and through eager."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.export import Dim

import castiron
from fuzz.programs import Program, draw_program
from support import Target

ROUNDING_EPSILONS = 8


def effects(
    module: nn.Module, call: dict[str, Tensor], device: str
) -> tuple[dict[str, object], list[Tensor]]:
    """All that a call gives or changes exactly, and its rounded results."""
    inputs = {name: tensor.to(device, copy=True) for name, tensor in call.items()}
    exact, rounded = module(*inputs.values())
    return {"results": exact, "inputs": inputs, "state": module.state_dict()["state"]}, rounded


def assert_agrees(module: nn.Module, program: Program, device: str, call_count: int) -> None:
    eager = program.module()
    for call in program.calls[:call_count]:
        exact, rounded = effects(module, call, device)
        eager_exact, eager_rounded = effects(eager, call, "cpu")
        torch.testing.assert_close(exact, eager_exact, rtol=0, atol=0, check_device=False)
        for ours, theirs in zip(rounded, eager_rounded, strict=True):
            tolerance = ROUNDING_EPSILONS * torch.finfo(theirs.dtype).eps
            torch.testing.assert_close(ours.cpu(), theirs, rtol=tolerance, atol=tolerance)


def export(program: Program, device: str) -> torch.export.ExportedProgram:
    example = tuple(tensor.to(device, copy=True) for tensor in program.calls[0].values())
    sizes = [dict.fromkeys(program.dynamic_axes[name], Dim.AUTO) for name in program.calls[0]]
    return torch.export.export(program.module().to(device), example, dynamic_shapes=sizes)


def export_holds(program: Program, device: str, call_count: int) -> bool:
    """Whether PyTorch's own run of the export takes these calls, and agrees with eager."""
    try:
        assert_agrees(export(program, device).module(), program, device, call_count)
    except Exception:
        return False
    return True


@torch.no_grad()
def check_seed(seed: int, target: Target) -> int:
    """Raises if Castiron refuses or disagrees where the export does not. Returns how many calls agreed.

    That can be fewer than all: export may add a guard that the second call's sizes break.
    """
    program = draw_program(seed)
    for call_count in range(len(program.calls), 0, -1):
        try:
            exported = export(program, target.device)
            compiled = castiron.compile(
                exported, strict=True, target=target.compile_target, portable=target.portable
            )
            if target.can_run:
                assert_agrees(compiled, program, target.device, call_count)
            return call_count
        except Exception as error:
            if export_holds(program, target.device, call_count):
                inputs = program.calls[0] | {"state": program.state}
                described = {name: (x.dtype, list(x.shape)) for name, x in inputs.items()}
                raise AssertionError(
                    f"seed {seed}: {error}\n{program.source}\n{described}\ndynamic: {program.dynamic_axes}"
                ) from error
    return 0
