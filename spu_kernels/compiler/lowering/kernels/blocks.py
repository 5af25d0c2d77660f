"""Into blocks and out of them. In between, the usual kernels serve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import hal
from hal import Value
from hal.floats.blocks.arithmetic import levelled
from hal.floats.blocks.conversion import DEPTH, block_of, block_of_fractions, float_of
from hal.floats.blocks.form import in_wide_ring
from hal.floats.fields import of_one_sign
from spu_kernels.compiler.rules import rule


@rule("to_block", takes_public=True)
def to_block(
    x: Value,
    *,
    axes: Sequence[int] = (),
    depth: int = DEPTH,
    fractions: bool = False,
    one_limb: bool = False,
    **_: Any,
) -> Value:
    def operation(x: Value) -> Value:
        x = x.within(x.context.inside_floats(x.context.format))
        if x.is_block:
            return levelled(x.data, axes).value
        return (block_of_fractions(x) if fractions else block_of(x, axes, depth, one_limb)).value

    if not x.format or (x.is_block and not axes):
        return x
    return hal.apply_elementwise(in_wide_ring(operation), np.positive, [x])


@rule("from_block", takes_public=True)
def from_block(x: Value, *, of_squares: bool, **_: Any) -> Value:
    def operation(x: Value) -> Value:
        number = float_of(x.data)
        return (of_one_sign(number, is_negative=False) if of_squares else number).value

    return hal.apply_elementwise(in_wide_ring(operation), np.positive, [x]) if x.is_block else x
