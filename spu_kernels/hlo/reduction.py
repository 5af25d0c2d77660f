"""Reductions by a balanced tree."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Reducer = Callable[[Any, Any], Any]


def tree_reduce(reducer: Reducer, operands: Any, axis: int) -> Any:
    """Reduces arrays along one axis, in ceil(log2 n) calls of the reducer.

    Args:
        reducer: An associative function of a left and a right pytree. Each call combines all neighbours at
            once, and it need not commute.
        operands: A pytree of arrays that have the same length along `axis`.
        axis: The axis to reduce.
    """
    operands = jax.tree.map(jnp.asarray, operands)
    lengths = {leaf.shape[axis] for leaf in jax.tree.leaves(operands)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            f"the operands must have one length, not zero, along axis {axis}; they have {lengths}"
        )
    [length] = lengths
    while length > 1:
        pairs = length // 2
        combined = reducer(_slice(operands, axis, 0, 2 * pairs, 2), _slice(operands, axis, 1, 2 * pairs, 2))
        combined = _like(operands, combined)
        if length % 2:
            odd_one = _slice(operands, axis, length - 1, length, 1)
            combined = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis), combined, odd_one)
        operands, length = combined, length - pairs
    return jax.tree.map(lambda leaf: leaf.squeeze(axis), operands)


def _slice(tree: Any, axis: int, start: int, stop: int, step: int) -> Any:
    return jax.tree.map(lambda leaf: lax.slice_in_dim(leaf, start, stop, step, axis % leaf.ndim), tree)


def _like(tree: Any, other: Any) -> Any:
    """A reducer may return a tuple for a list."""
    return jax.tree.unflatten(jax.tree.structure(tree), jax.tree.leaves(other))


def reduce(reducer: Reducer, operands: Any, init: Any, axes: int | Sequence[int]) -> Any:
    """Reduces arrays over several axes as one tree, in row-major order.

    Args:
        reducer: An associative function of two pytrees, as for `tree_reduce`.
        operands: A pytree of arrays.
        init: A value that is combined once, on the left, or None.
        axes: The axis or axes to reduce.
    """

    def flatten(leaf: Any) -> Any:
        leaf = jnp.asarray(leaf)
        merged = sorted(range(leaf.ndim)[axis] for axis in np.atleast_1d(np.asarray(axes, int)))
        leaf = jnp.moveaxis(leaf, merged, list(range(len(merged))))
        return leaf.reshape(math.prod(leaf.shape[: len(merged)]), *leaf.shape[len(merged) :])

    operands = jax.tree.map(flatten, operands)
    if init is None:
        return tree_reduce(reducer, operands, 0)
    rows = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), operands)
    start = broadcast_like(init, rows)
    if not len(jax.tree.leaves(operands)[0]):
        return start
    return combine(reducer, start, tree_reduce(reducer, operands, 0))


def broadcast_like(init: Any, tree: Any) -> Any:
    """Initial values, one for each leaf or one for all, in the shapes and dtypes of the tree."""
    starts = jax.tree.leaves(init)
    starts = starts * len(jax.tree.leaves(tree)) if jax.tree_util.all_leaves([init]) else starts
    return jax.tree.map(
        lambda leaf, start: jnp.broadcast_to(jnp.asarray(start, leaf.dtype), leaf.shape),
        tree,
        _like(tree, starts),
    )


def combine(reducer: Reducer, lhs: Any, rhs: Any) -> Any:
    """One more call of the reducer, as a batch of one."""
    batch = reducer(*jax.tree.map(lambda leaf: leaf[None], (lhs, rhs)))
    return jax.tree.map(lambda leaf: leaf.squeeze(0), _like(lhs, batch))
