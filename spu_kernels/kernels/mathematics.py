"""Division, powers and the other functions of real numbers."""

from collections.abc import Iterator
from typing import Any

import hal
from hal import Value, functions
from spu_kernels.frontend.interpreter import CALLS
from spu_kernels.frontend.rules import SHORTCUTS, rule
from spu_kernels.kernels.elementwise import without_parameters

_SAME_NAME = """
    sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic erf erfc erf_inv lgamma digamma igamma igammac
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""
for _name in _SAME_NAME.split():
    rule(_name)(without_parameters(getattr(functions, _name)))
rule("pow")(without_parameters(functions.power))
rule("square")(without_parameters(lambda x: functions.integer_power(x, 2)))


@rule("div")
def divide(x: Value, y: Value, **_: Any) -> Value:
    return hal.integers.divide(x, y) if x.is_integer else functions.divide(x, y)


@rule("integer_pow")
def integer_pow(x: Value, *, y: int, **_: Any) -> Value:
    return functions.integer_power(x, y)


def _steps(equation: Any) -> Iterator[str]:
    """The primitives that a call comes down to, but for casts and broadcasts."""
    name = equation.primitive.name
    if name in CALLS:
        body = equation.params[CALLS[name]]
        for inner in getattr(body, "jaxpr", body).eqns:
            yield from _steps(inner)
    elif name not in ("convert_element_type", "broadcast_in_dim"):
        yield name


def _logaddexp(equation: Any, *operands: Value) -> list[Value] | None:
    """JAX's own, as in softplus, is one curve. Step by step it would subtract two infinities."""
    is_jax = " ".join(_steps(equation)) == "max sub ne add abs neg exp log1p add select_n"
    if not (is_jax and len(operands) == 2 and any(x.is_secret for x in operands)):
        return None
    return [functions.logaddexp(*(hal.cast(x, hal.REAL) for x in operands))]


SHORTCUTS["logaddexp"] = SHORTCUTS["jax.logaddexp"] = _logaddexp
