"""Division, powers and bit operations."""

from typing import Any

import hal
from hal import Value
from spu_kernels.frontend.interpreter import unsupported
from spu_kernels.frontend.rules import rule
from spu_kernels.kernels.elementwise import without_parameters

rule("not")(without_parameters(hal.logical_not))
rule("and")(without_parameters(hal.logical_and))
rule("or")(without_parameters(hal.logical_or))
rule("xor")(without_parameters(hal.logical_xor))
rule("square")(without_parameters(lambda x: x * x))


@rule("div")
def divide(x: Value, y: Value, **_: Any) -> Value:
    if y.is_secret or x.dtype != hal.REAL:
        raise unsupported(x.context, "only real numbers can be divided, and only by public ones")
    return hal.divide_by_public(x, y)
