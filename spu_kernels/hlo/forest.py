"""The sum of complete binary trees, in plain JAX, with nothing in its shapes but their number and depth.

A node sends x left if sign * x[feature] <= threshold. Nodes are numbered level by level. Shallow trees make
all their tests at once, and deep ones are walked. A threshold comes twice: as a number that fixed point can
hold, and as its `order_key`, which is exact.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_SHALLOW = 6  # levels: with more, testing every node sends several times what a walk does
_LARGEST, _STEP = 2.0**43, 2.0**-18  # of fixed point, with its usual 18 fraction bits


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
    """As `total` takes them, from arrays [tree, node]. `passes` says whether a missing value goes left."""
    with np.errstate(over="ignore"):
        single = thresholds.astype(np.float32)
    keys = np.sign(single).astype(np.int32) * np.abs(single).view(np.int32)
    # LightGBM tells zero from the negative numbers by -1e-35, which must not round to zero.
    rough = np.clip(np.where(single < 0, np.minimum(single, -_STEP), single), -_LARGEST, _LARGEST).astype(
        np.float32
    )
    if not selector_size(features.shape, columns):
        return [rough, keys, features, signs < 0, passes]
    selectors = np.zeros((2, columns or 0, *features.shape), np.int8)
    trees, places = np.indices(features.shape)
    selectors[:, features, trees, places] = signs, np.where(passes, -1, 1)
    return [rough, keys, *selectors]


def selector_size(shape: tuple[int, ...], columns: int | None) -> int:
    """How many numbers pick the features of nodes [tree, node]. Trees that are walked have none."""
    return 2 * columns * shape[0] * shape[1] if columns and shape[1] < 1 << _SHALLOW else 0


def total(x: Array, leaves: Array, *tests: Array) -> Array:
    """[row, output], from x [row, feature] and leaves [tree, leaf, output]."""
    depth = leaves.shape[1].bit_length() - 1
    if len(tests) == 5:
        ends = _walked(x, depth, *tests)
        return jnp.take_along_axis(leaves, ends[:, :, None], 1, mode="clip").sum(0)
    levels, leaf = np.arange(depth)[:, None], np.arange(1 << depth)
    above, turns_left = (1 << levels) - 1 + (leaf >> (depth - levels)), leaf >> (depth - 1 - levels) & 1 == 0
    is_reached = (forest_tests(x, *tests)[:, :, above] == turns_left).all(2)
    return is_reached.reshape(len(x), -1).astype(leaves.dtype) @ leaves.reshape(-1, leaves.shape[2])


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
        value = jnp.where(is_negated & 1 > 0, -value, value)
        places = 2 * places + ~jnp.where(jnp.isnan(value), passes & 1 > 0, value <= threshold)
    return places
