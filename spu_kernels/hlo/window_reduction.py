"""Reductions over sliding windows, all windows in one batch."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.hlo.primitives import first_maximum
from spu_kernels.hlo.reduction import Reducer, broadcast_like, combine, tree_reduce
from spu_kernels.hlo.window import Placement, Window


def _gather(placement: Placement, x: Any, sources: np.ndarray) -> Any:
    if not x.size:
        return jnp.zeros((len(sources), *placement.output_shape), x.dtype)
    return placement.gather(x, sources)


def _where(condition: Any, on_true: Any, on_false: Any) -> Any:
    """Of two pytrees, whose leaves may have more trailing axes than the condition."""

    def choose(a: Any, b: Any) -> Any:
        return jnp.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)

    chosen = map(choose, jax.tree.leaves(on_true), jax.tree.leaves(on_false))
    return jax.tree.unflatten(jax.tree.structure(on_false), list(chosen))


def reduce_window(reducer: Reducer, operands: Any, init: Any, window: Window, mask: Any = None) -> Any:
    """Reduces each window of some arrays, in row-major order. Padding takes no part.

    Args:
        reducer: An associative function of two pytrees, as for `tree_reduce`.
        operands: A pytree of arrays of one shape.
        init: A value that is combined once, on the left, or None. A window of nothing but padding gives
            `init`, or zero.
        window: The shape and the placement of the windows.
        mask: A matrix with a row for each position in the window. If it is given, the reducer takes and
            returns pairs `(operands, rows)`, and so does this function. The row beside `init` is zero.
    """
    operands = jax.tree.map(jnp.asarray, operands)
    shapes = {leaf.shape for leaf in jax.tree.leaves(operands)}
    if len(shapes) != 1:
        raise ValueError(f"the operands must have one shape; they have {shapes}")
    placement = Placement(window, *shapes)
    positions = jax.tree.map(lambda leaf: _gather(placement, leaf, placement.sources), operands)
    if mask is not None:
        mask, size, output = jnp.asarray(mask), len(placement.sources), placement.output_shape
        if mask.ndim != 2 or len(mask) != size:
            raise ValueError(f"the mask must have shape ({size}, k), not {mask.shape}")
        rows = jnp.expand_dims(mask, range(1, 1 + len(output)))
        positions = positions, jnp.broadcast_to(rows, (size, *output, mask.shape[1]))

    def skipping_padding(lhs: Any, rhs: Any) -> Any:
        (left, has_left), (right, has_right) = lhs, rhs
        return _where(
            has_left & has_right, reducer(left, right), _where(has_left, left, right)
        ), has_left | has_right

    is_real = placement.spread(placement.sources >= 0)
    if is_real.all():
        result = tree_reduce(reducer, positions, 0)
    else:
        result, _ = tree_reduce(skipping_padding, (positions, is_real), 0)
    start = broadcast_like(0, result)
    if init is not None:
        has_row = mask is not None and len(jax.tree.leaves(init)) < len(jax.tree.leaves(result))
        start = (broadcast_like(init, result[0]), start[1]) if has_row else broadcast_like(init, result)
        result = combine(reducer, start, result)
    return result if is_real.any(0).all() else _where(is_real.any(0), result, start)


def lowest(dtype: Any) -> Any:
    if dtype == np.bool_:
        return False
    return -np.inf if jnp.issubdtype(dtype, np.floating) else np.dtype(dtype).type(np.iinfo(dtype).min)


def argmax(x: Any, window: Window) -> tuple[Any, Any]:
    """Finds the maximum of each window, and where it is. Padding never wins.

    Args:
        x: An array.
        window: The shape and the placement of the windows.

    Returns:
        The maxima, and booleans on a last axis that mark the first occurrence of each. A window of nothing
            but padding has the lowest value of the dtype, and no mark.
    """
    x = jnp.asarray(x)
    placement = Placement(window, x.shape)
    sources, rows = placement.contestants()
    contestants = _gather(placement, x, sources)
    maxima, marks = contestants.max(0), first_maximum(contestants)
    is_real = placement.spread(placement.sources >= 0)
    if not is_real.all():
        marks = jnp.take_along_axis(marks, placement.spread(rows), 0, mode="clip") & is_real
        maxima = jnp.where(is_real.any(0), maxima, lowest(x.dtype))
    return maxima, jnp.moveaxis(marks, 0, -1)
