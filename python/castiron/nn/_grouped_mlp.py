"""`castiron.ops.grouped_mlp` with its parameters."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from castiron.ops._activations import constants_of, inner_parts
from castiron.ops._checks import require, require_choice
from castiron.ops._grouped import mlp_tensors, run_mlp
from castiron.ops._grouped_operators import (
    Gradients,
    MlpOptions,
    MlpTensors,
    WeightGradient,
    mlp_gradients,
    mlp_op,
)
from castiron.ops._quantize import FORMATS
from castiron.ops._wgrad import grouped_wgrad

# TransformerEngine's names: the places in its Sequential, or the layers' names in Megatron.
_FOREIGN_LAYERS = {"0": 1, "2": 2, "linear_fc1": 1, "linear_fc2": 2}
_FOREIGN_KEY = re.compile(rf"({'|'.join(_FOREIGN_LAYERS)})\.(weight|bias)(\d*)")
_FOREIGN_EXTRA_STATE = re.compile(r"(\w+\.)?_extra_state")


class GroupedMLP(nn.Module):
    """The experts of a mixture. Call it with `(x, split_sizes, probs)`, as `castiron.ops.grouped_mlp`.

    Its parameters are `w1`, `w2`, `b1` and `b2`, stacked by expert. `load_state_dict` also takes
    TransformerEngine's, such as `0.weight0`.

    Args:
        accumulate_into_main_grad: Adds the gradients of `w1` and `w2` to their `main_grad`, and not to
            their `grad`.
        delay_wgrad_compute: Leaves the gradients of `w1` and `w2` to `backward_dw`.

    The other options are `grouped_mlp`'s.
    """

    def __init__(
        self,
        num_groups: int,
        hidden_size: int,
        ffn_hidden_size: int,
        *,
        activation: str = "swiglu",
        bias: bool = True,
        scale_bias: bool = False,
        glu_interleave_size: int | None = None,
        recipe: str | None = None,
        accumulate_into_main_grad: bool = False,
        delay_wgrad_compute: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **activation_options: float | None,
    ) -> None:
        super().__init__()
        require_choice("recipe", recipe, (None, *FORMATS))
        require(bias or not scale_bias, lambda: "'scale_bias' needs 'bias'.")
        constants = constants_of(activation, activation_options)
        self.options = MlpOptions(activation, constants, glu_interleave_size, scale_bias, recipe)
        self.accumulate_into_main_grad = accumulate_into_main_grad
        self.delay_wgrad_compute = delay_wgrad_compute
        self._delayed: deque[dict[str, WeightGradient]] = deque()

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(num_groups, *shape, device=device, dtype=dtype))

        inner_size = ffn_hidden_size * inner_parts(activation)
        self.w1 = parameter(inner_size, hidden_size)
        self.w2 = parameter(hidden_size, ffn_hidden_size)
        self.b1 = parameter(inner_size) if bias else None
        self.b2 = parameter(hidden_size) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Call it after `to_empty`, if the module was made on the meta device."""
        for weight in (self.w1, self.w2):
            bound = max(weight.shape[-1], 1) ** -0.5
            nn.init.uniform_(weight, -bound, bound)
        for bias in (self.b1, self.b2):
            if bias is not None:
                nn.init.zeros_(bias)

    def forward(self, x: Tensor, split_sizes: Tensor, probs: Tensor | None = None) -> Tensor:
        tensors = mlp_tensors(x, split_sizes, probs, self.w1, self.w2, self.b1, self.b2)
        if (self.accumulate_into_main_grad or self.delay_wgrad_compute) and torch.is_grad_enabled():
            y: Tensor = _HandingOverWeights.apply(*tensors, self.options, self._take_weight_gradients)
            return y
        return run_mlp(tensors, self.options)

    def backward_dw(self) -> None:
        """Computes the weight gradients of the oldest backward pass that has left them."""
        require(len(self._delayed) > 0, lambda: "no backward pass has left weight gradients to compute.")
        with torch.no_grad():
            for name, job in self._delayed.popleft().items():
                weight = self.get_parameter(name)
                if self.accumulate_into_main_grad:
                    _add_to_main_grad(name, weight, job)
                elif weight.grad is None:
                    weight.grad = job.compute().to(weight.dtype)
                else:
                    grouped_wgrad(*job.operands(), out=weight.grad, accumulate=True)

    def extra_repr(self) -> str:
        groups, hidden_size, ffn_hidden_size = self.w2.shape
        return f"{groups}, {hidden_size}, {ffn_hidden_size}, activation={self.options.activation!r}"

    def _take_weight_gradients(self, jobs: dict[str, WeightGradient]) -> None:
        if self.delay_wgrad_compute:
            self._delayed.append(jobs)
            return
        for name, job in jobs.items():
            _add_to_main_grad(name, self.get_parameter(name), job)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        _rename_foreign_keys(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)


class _HandingOverWeights(torch.autograd.Function):
    """The MLP, but its backward hands the weight gradients to a function and not to autograd."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, ctx.options, ctx.take = arguments
        results: tuple[Tensor, Tensor] = mlp_op(*tensors, *ctx.options, True)
        y, inner = results
        ctx.save_for_backward(*tensors, inner)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Gradients:
        *tensors, inner = ctx.saved_tensors
        jobs: dict[str, WeightGradient] = {}
        gradients = mlp_gradients(
            dy, MlpTensors(*tensors), inner, ctx.options, ctx.needs_input_grad, jobs.__setitem__
        )
        take: Callable[[dict[str, WeightGradient]], None] = ctx.take
        take(jobs)
        return *gradients, None, None


def _add_to_main_grad(name: str, weight: Any, job: WeightGradient) -> None:
    require(
        hasattr(weight, "main_grad"),
        lambda: f"'accumulate_into_main_grad' is set, but '{name}' has no main_grad.",
    )
    overwrites = getattr(weight, "overwrite_main_grad", False)
    grouped_wgrad(*job.operands(), out=weight.main_grad, accumulate=not overwrites)
    if hasattr(weight, "grad_added_to_main_grad"):
        weight.grad_added_to_main_grad = True


def _rename_foreign_keys(state_dict: dict[str, Any], prefix: str) -> None:
    """An expert that is missing leaves its parameter missing or of the wrong shape, which loading reports."""
    experts: dict[str, dict[int, str]] = {}
    for key in [key for key in state_dict if key.startswith(prefix)]:
        if _FOREIGN_EXTRA_STATE.fullmatch(key, len(prefix)):  # the history of FP8 scales
            del state_dict[key]
        elif match := _FOREIGN_KEY.fullmatch(key, len(prefix)):
            layer, kind, expert = match.groups()
            name = f"{prefix}{kind[0]}{_FOREIGN_LAYERS[layer]}"
            if expert:
                experts.setdefault(name, {})[int(expert)] = key
            else:
                state_dict[name] = state_dict.pop(key)
    for name, keys in experts.items():
        if sorted(keys) == list(range(len(keys))):
            state_dict[name] = torch.stack([state_dict.pop(keys[expert]) for expert in sorted(keys)])
