"""Division, powers and bit operations."""

from typing import Any

import hal
from hal import Value
from spu_kernels.frontend.interpreter import unsupported
from spu_kernels.frontend.rules import rule
from spu_kernels.kernels.elementwise import without_parameters

rule("square")(without_parameters(lambda x: x * x))


@rule("div")
def divide(x: Value, y: Value, **_: Any) -> Value:
    if x.is_integer:
        return hal.integers.divide(x, y)
    if y.is_secret or x.dtype != hal.REAL:
        raise unsupported(x.context, "only real numbers can be divided, and only by public ones")
    return hal.divide_by_public(x, y)
