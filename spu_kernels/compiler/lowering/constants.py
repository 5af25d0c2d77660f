"""Constants that fixed point cannot compute with. They are public, so every party refuses them alike."""

from collections.abc import Sequence

import numpy as np

import hal
from hal import Value
from hal.core.context import LEAST_MASK
from hal.core.encoding import FLOATS
from protocols.errors import RangeError
from protocols.runtime import compact

# A NaN is compared exactly, and one that is only handed on may never be used.
_TAKE_NAN = {
    *("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to", "sort"),
    *("select_n", "cond", "while", "scan", "optimization_barrier", "device_put", "like", "table_step"),
}
_PRODUCTS = {"mul", "div", "dot_general", "conv_general_dilated"}


def require_encodable(name: str, operands: Sequence[Value]) -> None:
    """Of an equation in fixed point."""
    context = operands[0].context
    for position, x in enumerate(operands):
        if not x.is_constant or x.dtype != hal.REAL:
            continue
        if name not in _TAKE_NAN and np.isnan(compact(x.data)).any():
            raise RangeError(
                f"{context.graph.source}: a secret meets a NaN constant, which fixed point cannot encode: "
                f"replace the NaN first, or use {FLOATS}"
            )
        if name in _PRODUCTS and _swamps(name, position, x, operands[1 - position]):
            raise RangeError(
                f"{context.graph.source}: this constant takes any secret but 0 beyond the range of fixed "
                f"point: use {FLOATS}"
            )


def _swamps(name: str, position: int, constant: Value, other: Value) -> bool:
    """Such a factor counts the secret by its sign alone, which is right for a mask or an infinity."""
    if (name, position) == ("div", 0) or (other.scale == 0 and max(map(abs, other.bounds)) <= 1):
        return False
    settings, is_divisor = constant.context.settings, name == "div"
    is_encoded = name not in ("mul", "div")
    least = settings.largest_finite(settings.fraction_bits) if is_encoded else 2.0 ** (settings.ring_bits - 2)
    with np.errstate(divide="ignore", over="ignore"):
        factors = 1 / compact(constant.data) if is_divisor else compact(constant.data)
    is_mask = np.isinf(factors) | ((factors <= -LEAST_MASK) & (not is_divisor))
    return bool(np.any((np.abs(factors) >= least) & ~is_mask))
