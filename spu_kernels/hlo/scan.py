"""Running combinations along an axis, in as few steps as a tree takes: Sklansky's network (1960)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from spu_kernels.hlo.reduction import Reducer


def scan_associative(fn: Reducer, elems: Any, axis: int = 0, reverse: bool = False) -> Any:
    """Computes what `lax.associative_scan` does, in ceil(log2 n) calls of `fn`.

    This is Sklansky's scan. Blocks double in length at each call, in which every element of a block's second
    half takes in the last element of the first half.

    Args:
        fn: An associative function of two pytrees.
        elems: A pytree of arrays that have the same length along `axis`.
        axis: The axis to scan.
        reverse: Whether to scan from the end.
    """
    leaves, tree = jax.tree.flatten(elems)
    leaves = [jnp.moveaxis(jnp.asarray(leaf), axis, 0) for leaf in leaves]
    lengths = {len(leaf) for leaf in leaves}
    if len(lengths) != 1:
        raise ValueError(f"the elements must have one length along axis {axis}; they have {lengths}")

    def operand(arrays: Any) -> Any:
        return jax.tree.unflatten(tree, [jnp.moveaxis(array, 0, axis) for array in arrays])

    leaves = [leaf[::-1] for leaf in leaves] if reverse else leaves
    for level in range(max(len(leaves[0]) - 1, 0).bit_length()):
        blocks = [_Blocks(leaf, 1 << level) for leaf in leaves]
        combined = fn(operand(each.totals() for each in blocks), operand(each.seconds() for each in blocks))
        leaves = [
            each.with_seconds(jnp.moveaxis(new, axis, 0))
            for each, new in zip(blocks, jax.tree.leaves(combined), strict=True)
        ]
    return operand([leaf[::-1] for leaf in leaves] if reverse else leaves)


class _Blocks:
    """An array in blocks of two halves. The last block may be short."""

    def __init__(self, x: jax.Array, half: int) -> None:
        count, self._half, self._row = len(x) // (2 * half), half, x.shape[1:]
        end, middle = 2 * half * count, min(2 * half * count + half, len(x))
        whole = _rows(x, 0, end).reshape(count, 2 * half, *self._row)
        # Pairs of first and second halves, each [block, position, ...].
        self._halves = [
            (lax.slice_in_dim(whole, 0, half, axis=1), lax.slice_in_dim(whole, half, 2 * half, axis=1)),
            (_rows(x, end, middle)[None], _rows(x, middle, len(x))[None]),
        ]

    def _joined(self, parts: list[jax.Array]) -> jax.Array:
        return jnp.concatenate([part.reshape(part.shape[0] * part.shape[1], *self._row) for part in parts])

    def seconds(self) -> jax.Array:
        return self._joined([second for _, second in self._halves])

    def totals(self) -> jax.Array:
        """For each element of a second half, the last of the first half."""
        return self._joined(
            [
                jnp.broadcast_to(lax.slice_in_dim(first, self._half - 1, self._half, axis=1), second.shape)
                for first, second in self._halves
                if second.shape[1]
            ]
        )

    def with_seconds(self, new: jax.Array) -> jax.Array:
        parts, start = [], 0
        for first, second in self._halves:
            stop = start + second.shape[0] * second.shape[1]
            parts.append(jnp.concatenate([first, _rows(new, start, stop).reshape(second.shape)], 1))
            start = stop
        return self._joined(parts)


def _rows(x: jax.Array, start: int, stop: int) -> jax.Array:
    return lax.slice_in_dim(x, start, stop)
