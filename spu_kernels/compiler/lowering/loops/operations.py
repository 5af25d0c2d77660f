"""The operations that are known, or promised, to be associative."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

import hal
from hal import Value
from spu_kernels.compiler.lowering.interpreter import apply
from spu_kernels.compiler.lowering.kernels.reduction import highest
from spu_kernels.hlo.window_reduction import lowest


class Operation(NamedTuple):
    plain: Callable[[Any, Any], Any]  # of two JAX arrays
    identity: Callable[[np.dtype], Any] | None = None  # only commutative operations have one here
    cumulative: Callable[..., Any] | None = None
    shared: Callable[[Value, Value], Value] | None = None  # where kernels know the HAL's own function
    is_idempotent: bool = False

    @property
    def combine(self) -> Callable[[Value, Value], Value]:
        return self.shared or (lambda x, y: apply(self.plain, *hal.broadcast(x, y)))


KNOWN = {
    "add": Operation(lax.add, lambda _: 0, lax.cumsum, hal.add),
    "mul": Operation(lax.mul, lambda _: 1, lax.cumprod, hal.multiply),
    "max": Operation(lax.max, lowest, lax.cummax, hal.maximum, is_idempotent=True),
    "min": Operation(lax.min, highest, lax.cummin, hal.minimum, is_idempotent=True),
    "and": Operation(lax.bitwise_and, lambda dtype: ~np.zeros((), dtype)),
    "or": Operation(lax.bitwise_or, lambda _: 0),
    "xor": Operation(lax.bitwise_xor, lambda _: 0),
}
KNOWN["add_any"] = KNOWN["add"]
REPLACE = Operation(lambda _, new: new, shared=lambda _, new: new)
