"""The sum of binary trees, in plain JAX, with nothing in its shapes that tells how a tree branches.

A node sends x left if sign * x[feature] <= threshold. A threshold comes twice: as a number that fixed point
can hold, and as its `order_key`, which is exact.

Complete trees have their nodes numbered level by level. Shallow ones make all their tests at once, and deep
ones are walked. Trees of any other shape come in pieces of one size, each with some leaves and all the tests
above those. A matrix product then counts the wrong turns on the way to each leaf.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

SHALLOW = 6  # levels: with more, testing every node sends several times what a walk does
_LARGEST, _STEP = 2.0**43, 2.0**-18  # of fixed point, with its usual 18 fraction bits
_LIMBS, LIMB_BITS, SUM_BITS = 4, 16, 60  # of a leaf as a whole number, and of any sum of leaves
EXPONENTS = -126, 128 - SUM_BITS  # of the unit of those


def order_key(x: Array) -> Array:
    """Integers in the order of float32 numbers, with -x at the negative of x."""
    size = lax.bitcast_convert_type(abs(x), np.int32)
    return jnp.where(x < 0, -size, size)


def nodes(
    features: np.ndarray,
    signs: np.ndarray,
    thresholds: np.ndarray,
    passes: np.ndarray,
    *,
    columns: int | None,
) -> list[np.ndarray]:
    """As the totals take them, from arrays [tree, node]. `passes` says whether a missing value goes left.

    Given the number of `columns`, matrices pick the features. Otherwise indices do.
    """
    with np.errstate(over="ignore"):
        single = thresholds.astype(np.float32)
    keys = np.sign(single).astype(np.int32) * np.abs(single).view(np.int32)
    # LightGBM tells zero from the negative numbers by -1e-35, which must not round to zero.
    rough = np.clip(np.where(single < 0, np.minimum(single, -_STEP), single), -_LARGEST, _LARGEST).astype(
        np.float32
    )
    if not columns:
        return [rough, keys, features, signs < 0, passes]
    selectors = np.zeros((2, columns, *features.shape), np.int8)
    trees, places = np.indices(features.shape)
    selectors[:, features, trees, places] = signs, np.where(passes, -1, 1)
    return [rough, keys, *selectors]


def whole_leaves(leaves: np.ndarray, trees: np.ndarray) -> list[np.ndarray]:
    """As `forest_sum` takes them, from leaves [leaf, output] and the tree of each; or nothing.

    Whole numbers serve unless a result could come from leaves 2^40 times smaller than the largest sum.
    """
    sizes, starts = np.abs(leaves.astype(np.float64)), np.flatnonzero(np.diff(trees, prepend=-1))
    most = np.maximum.reduceat(sizes, starts).sum(0)
    least = np.maximum(
        np.minimum.reduceat(sizes, starts).max(0), np.min(sizes, 0, initial=np.inf, where=sizes > 0)
    )
    if len(starts) >> (31 - LIMB_BITS) or not np.all((most < 2.0**127) & (most <= least * 2.0**40)):
        return []
    exponents = np.frexp(most)[1] - (SUM_BITS - 1)  # a bit is spare, since leaves may round up
    if exponents.min() < EXPONENTS[0]:
        return []
    whole = np.rint(np.ldexp(sizes, -exponents)).astype(np.int64)
    limbs = np.stack([whole >> LIMB_BITS * i & (1 << LIMB_BITS) - 1 for i in range(_LIMBS)], 1)
    return [(limbs * np.sign(leaves)[:, None]).astype(np.int32), exponents.astype(np.int32)]


def total(x: Array, leaves: Array, *tests: Array) -> Array:
    """[row, output] of complete trees, from x [row, feature] and leaves [tree, leaf, output]."""
    depth = leaves.shape[1].bit_length() - 1
    if len(tests) == 5:
        ends = _walked(x, depth, *tests)
        return jnp.take_along_axis(leaves, ends[:, :, None], 1, mode="clip").sum(0)
    levels, leaf = np.arange(depth)[:, None], np.arange(1 << depth)
    above, turns_left = (1 << levels) - 1 + (leaf >> (depth - levels)), leaf >> (depth - 1 - levels) & 1 == 0
    is_reached = (forest_tests(x, *tests)[:, :, above] == turns_left).all(2)
    return is_reached.reshape(len(x), -1).astype(leaves.dtype) @ leaves.reshape(-1, leaves.shape[2])


def reached(x: Array, turns: Array, offsets: Array, *tests: Array) -> Array:
    """[row, leaf], for trees in pieces.

    A leaf's wrong turns number its offset [piece, leaf], plus its `turns` [piece, test, leaf] for the tests
    that pass. The count may wrap around in their narrow dtype, but never as far as zero.
    """
    if len(tests) == 5:
        rough, keys, features, is_negated, passes = tests
        value = jnp.take(x, features, 1, mode="clip")
        passed = _goes_left(value, forest_thresholds(rough, keys), is_negated, passes)
    else:
        passed = forest_tests(x, *tests)
    wrong = jnp.einsum("rpt,ptl->rpl", passed.astype(turns.dtype), turns) + offsets
    return (wrong == 0).reshape(len(x), offsets.size)


@jax.jit
def forest_sum(is_reached: Array, leaves: Array, limbs: Array, exponents: Array) -> Array:
    """`is_reached @ leaves`, added up in whole numbers, so that classes with equal votes tie exactly.

    Those are cut into `limbs` [leaf, limb, output], and count in 2^`exponents` [output].
    """
    sums = jnp.tensordot(is_reached.astype(np.int32), limbs, 1).astype(np.float32)
    whole = sum(sums[:, i] * 2.0 ** (LIMB_BITS * i) for i in range(_LIMBS))
    return whole * lax.bitcast_convert_type(exponents + 127 << 23, np.float32)


@jax.jit
def forest_tests(x: Array, rough: Array, keys: Array, signs: Array, if_missing: Array) -> Array:
    """[row, tree, node]: whether each sends x left.

    The last two are [feature, tree, node], and zero but for one.
    """
    is_missing, small = jnp.isnan(x), np.int32
    values = jnp.tensordot(jnp.where(is_missing, 0, order_key(x)), signs.astype(small), 1)
    missing = jnp.tensordot(is_missing.astype(small), if_missing.astype(small), 1)
    return jnp.where(missing == 0, values <= keys, missing < 0)


@jax.jit
def forest_thresholds(rough: Array, keys: Array) -> Array:
    size = lax.bitcast_convert_type(abs(keys), np.float32)
    return jnp.where(keys < 0, -size, size)


def _goes_left(value: Array, threshold: Array, is_negated: Array, passes: Array) -> Array:
    value = jnp.where(is_negated, -value, value)
    return jnp.where(jnp.isnan(value), passes, value <= threshold)


def _walked(x: Array, depth: int, rough: Array, keys: Array, *fields: Array) -> Array:
    """[tree, row]: the leaf that each reaches."""
    places = jnp.zeros((len(keys), len(x)), np.int32)
    for level in range(depth):
        own = slice((1 << level) - 1, (2 << level) - 1)
        # One table, so that a secret place is spread over its rows once.
        table = jnp.stack([each[:, own].astype(np.int32) for each in (keys, *fields)], 2)
        key, feature, is_negated, passes = jnp.moveaxis(
            jnp.take_along_axis(table, places[..., None], 1, mode="clip"), 2, 0
        )
        threshold = forest_thresholds(jnp.take_along_axis(rough[:, own], places, 1, mode="clip"), key)
        value = jnp.take_along_axis(x, feature.T, 1, mode="clip").T
        places = 2 * places + ~_goes_left(value, threshold, is_negated & 1 > 0, passes & 1 > 0)
    return places
