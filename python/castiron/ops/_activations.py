"""The options of the grouped MLP's activations."""

from __future__ import annotations

from collections.abc import Mapping

from castiron.ops._checks import require, require_choice

# In the order that src/import/fused/expert_activations.cpp reads them. One that is None is left out.
_DEFAULTS: dict[str, dict[str, float | None]] = {
    "swiglu": {},
    "geglu": {"geglu_alpha": 1.702, "linear_offset": 1.0, "glu_clamp_min": -7.0, "glu_clamp_max": 7.0},
    "srelu": {"tanh_clamp_scale": None},
    "situ": {"situ_beta1": 4.0, "situ_beta2": 25.0},
}
_DIVISORS = ("tanh_clamp_scale", "situ_beta1", "situ_beta2")


def inner_parts(activation: str) -> int:
    """How many of the first layer's outputs go into each of the activation's."""
    require_choice("activation", activation, _DEFAULTS)
    return 1 if activation == "srelu" else 2


def constants_of(activation: str, options: Mapping[str, float | None]) -> list[float]:
    require_choice("activation", activation, _DEFAULTS)
    defaults = _DEFAULTS[activation]
    for name, value in options.items():
        _check_option(activation, name, value)
    values = [default if options.get(name) is None else options[name] for name, default in defaults.items()]
    return [float(value) for value in values if value is not None]


def _check_option(activation: str, name: str, value: float | None) -> None:
    known = ", ".join(_DEFAULTS[activation]) or "none"
    require(
        name in _DEFAULTS[activation],
        lambda: f"'{name}' is not an option of {activation}, which has {known}.",
    )
    require(
        name not in _DIVISORS or value is None or value > 0,
        lambda: f"'{name}' must be positive, but is {value}.",
    )
