"""Bit operations, remainders and rounding: everything whose answer is exact."""

from collections.abc import Callable
from typing import Any

from jax import lax

from hal import Value, integers, rounding
from spu_kernels.frontend.rules import rule
from spu_kernels.kernels.elementwise import without_parameters

_OPERATIONS: dict[str, Callable[..., Value]] = {
    "not": integers.bitwise_not,
    "and": integers.bitwise_and,
    "or": integers.bitwise_or,
    "xor": integers.bitwise_xor,
    "shift_left": integers.shift_left,
    "shift_right_logical": integers.shift_right_logical,
    "shift_right_arithmetic": integers.shift_right_arithmetic,
    "population_count": integers.population_count,
    "clz": integers.count_leading_zeros,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
}
for _name, _operation in _OPERATIONS.items():
    rule(_name, takes_public=True)(without_parameters(_operation))


@rule("rem")
def remainder(x: Value, y: Value, **_: Any) -> Value:
    return integers.remainder(x, y) if x.is_integer else rounding.remainder(x, y)


@rule("round")
def round_(x: Value, *, rounding_method: lax.RoundingMethod, **_: Any) -> Value:
    to_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return rounding.round_half_to_even(x) if to_even else rounding.round_half_away(x)
