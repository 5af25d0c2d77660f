"""Gather."""

from typing import Any

import numpy as np

import hal
from hal import Value
from spu_kernels.frontend.interpreter import unsupported
from spu_kernels.frontend.rules import rule


@rule("gather")
def gather(x: Value, indices: Value, *, equation: Any, **parameters: Any) -> Value:
    """JAX gathers the elements' positions, and the shares follow."""
    if not indices.is_constant:
        raise unsupported(x.context, "the indices must be constants")
    positions = np.arange(x.size, dtype=np.int32).reshape(x.shape)
    positions = np.asarray(
        equation.primitive.bind(positions, indices.data, **parameters | {"fill_value": -1})
    )
    return hal.select(
        positions >= 0, hal.take(hal.reshape(x, [x.size]), positions), parameters["fill_value"] or 0
    )
