"""x times a gate of x that opens from 0 to 1, such as GELU or SiLU: one curve, with 0 and x for its tails."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hal import ops
from hal.core import Value, apply_elementwise, assume, to_secret
from hal.fixed.curves import accuracy, error_of, evaluate, tails
from hal.fixed.fitting import Curve
from hal.fixed.limbs import rounded_to

_REACH = np.arange(-32, 32, 1 / 16)
_SATURATED = 2.0**-40  # how near a gate must be to its limits at the ends of that


@dataclass(frozen=True)
class Gate:
    """offset + factor * step(polynomial(x)), for tanh, erf or their kin."""

    step: Callable[[np.ndarray], np.ndarray]
    polynomial: tuple[float, ...]  # from the constant term up
    offset: float
    factor: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.offset + self.factor * self.step(np.polynomial.polynomial.polyval(x, self.polynomial))

    def times(self, constant: float) -> "Gate":
        return replace(self, offset=self.offset * constant, factor=self.factor * constant)


@functools.lru_cache(64)
def _curve(gate: Gate, bits: int) -> tuple[Curve, float] | None:
    """As far as the product differs from its tails by 2^-bits; and the gate's value when it is open."""
    argument = np.polynomial.Polynomial(gate.polynomial).trim()
    turns = argument.deriv().roots()
    ends = argument(_REACH[[0, -1]])
    shut, opened = limits = gate.offset + gate.factor * gate.step(np.copysign(np.inf, ends))
    if (
        np.isreal(turns).any()
        or shut
        or not opened
        or np.abs(gate(_REACH[[0, -1]]) - limits).max() > _SATURATED
    ):
        return None

    def product(x: np.ndarray) -> np.ndarray:
        return x * gate(x) / opened

    inside = _REACH[np.abs(product(_REACH) - np.maximum(_REACH, 0)) >= 2.0**-bits]
    if not inside.size or inside[0] == _REACH[0] or inside[-1] == _REACH[-1]:
        return None
    return Curve(product, min(inside[0], 0) - 1 / 2, max(inside[-1], 0) + 1 / 2), float(opened)


def gated(x: Value, gate: Gate) -> Value | None:
    """x * gate(x); or None, unless the gate only opens and one curve is accurate enough."""
    context, bits = x.context, accuracy(x.context)
    found = _curve(gate, bits + 2)
    if not found or error_of(context, found[0], bits) > 2.0**-context.fraction_bits:
        return None
    curve, opened = found

    def operation(x: Value) -> Value:
        x, slack = to_secret(x, max(x.scale, context.fraction_bits)), 1 / 4
        below, above = tails(x, curve.low + slack, curve.high, slack)
        inside = rounded_to(evaluate(x, curve, bits))
        total = ops.select(above, x, 0.0) + ops.select(below ^ above, 0.0, inside)
        low, high = (math.ldexp(end, -inside.scale) for end in inside.bounds)
        return assume(total, low, max(high, math.ldexp(x.bounds[1], -x.scale))) * opened

    return apply_elementwise(operation, lambda x: x * gate(x), [x])
