"""A product with a boolean mask is a selection, as it is once XLA has compiled it.

As a product of floats it would keep the sign of each number that is masked out, and whether it was NaN.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

import hal
from hal import Value

_MOVES = {
    *("convert_element_type", "copy", "stop_gradient", "broadcast_in_dim", "reshape", "squeeze", "transpose"),
    *("rev", "slice", "split", "unstack", "tile", "dynamic_slice", "gather"),
}
_OF_MASKS = {"mul", "min", "max", "concatenate", "stack"}


def is_mask(x: Value) -> bool:
    """Whether it is a boolean, or a number that stands for one."""
    return x.dtype == hal.BOOL or x.identity in x.context.masks


def follow(name: str, operands: Sequence[Value], results: Sequence[Value]) -> None:
    """Notes the results of an equation, if they are masks."""
    if name in _MOVES:
        makes_masks = is_mask(operands[0])
    elif name in _OF_MASKS:
        makes_masks = all(map(is_mask, operands))
    elif name == "select_n":
        makes_masks = all(is_mask(x) or _is_among(x, (0, 1)) for x in operands[1:])
    else:
        makes_masks = name == "sub" and is_mask(operands[1]) and _is_among(operands[0], (1,))
    if makes_masks:
        operands[0].context.masks.update(x.identity for x in results)


def _is_among(x: Value, numbers: tuple[int, ...]) -> bool:
    return x.fact(lambda values: bool(np.isin(values, numbers).all()), False)


def selection(equation: Any, x: Value, y: Value) -> Any:
    """A JAX function of the same operands, if the equation multiplies each number by one entry of a mask."""
    name, shapes = equation.primitive.name, [atom.aval.shape for atom in equation.invars]
    side = next((side for side in (1, 0) if is_mask((x, y)[side])), None)
    if side is None:
        return None
    if name == "mul":
        axes, mask_axes, summed = tuple(range(len(shapes[1 - side]))), range(len(shapes[side])), ()
    else:
        contracted, batches = equation.params["dimension_numbers"]
        axes, mask_axes = ((*batches[i], *contracted[i]) for i in (1 - side, side))
        summed = tuple(contracted[1 - side])
        # With axes of its own a mask makes a matrix product, whose zeros are sums like any other.
        if len(mask_axes) < len(shapes[side]) or (summed and len(axes) < len(shapes[1 - side])):
            return None
    result = equation.outvars[0].aval

    def select(*operands: Any) -> Any:
        numbers, keep = operands[1 - side].astype(result.dtype), operands[side] != 0
        if name == "mul":
            return jnp.where(keep, numbers, 0)
        free = [axis for axis in range(numbers.ndim) if axis not in axes]
        numbers, keep = numbers.transpose(*axes, *free), keep.transpose(*mask_axes)
        chosen = jnp.where(keep.reshape(keep.shape + (1,) * len(free)), numbers, 0)
        return chosen.sum(range(len(axes) - len(summed), len(axes))).astype(result.dtype)

    return select
