"""Reductions along axes, through JAX and through `sk.hlo`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close, every_protocol, grid


def last_nonzero(a, b):
    """Associative, but not commutative."""
    return jnp.where(b != 0, b, a)


@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 9, 63, 64, 65, 1000])
def test_tree_reduce_calls_the_reducer_once_a_level(length):
    calls = []

    def reducer(a, b):
        calls.append(a.shape)
        return a + b

    jax.eval_shape(lambda x: sk.hlo.tree_reduce(reducer, x, 1), np.zeros((2, length)))
    assert len(calls) == math.ceil(math.log2(length))


@every_protocol
@pytest.mark.parametrize("length", [1, 5, 12])
def test_tree_reduce_keeps_the_order_of_matrices(options, length):
    matrices = np.random.default_rng(length).integers(-9, 10, (length, 2, 2), np.int32)
    actual = run_securely(lambda x: sk.hlo.tree_reduce(jnp.matmul, x, 0), matrices, **options)
    assert_close(actual, matrices[0] if length == 1 else np.linalg.multi_dot(list(matrices)))


def test_tree_reduce_takes_a_pytree():
    def larger(a, b):
        keep = a["key"] >= b["key"]
        return jax.tree.map(lambda left, right: jnp.where(keep, left, right), a, b)

    keys = grid(0, 3, 11, step=1)
    tags = np.arange(33, dtype=np.int32).reshape(3, 11)
    actual = run_securely(lambda x: sk.hlo.tree_reduce(larger, x, -1), {"key": keys, "tag": tags})
    assert_close(actual, {"key": keys.max(1), "tag": tags[range(3), keys.argmax(1)]})


def test_tree_reduce_refuses_an_empty_axis():
    with pytest.raises(ValueError, match="not zero"):
        sk.hlo.tree_reduce(jnp.add, np.zeros((0, 2)), 0)


@pytest.mark.parametrize("axes", [(), 1, (0, 2), (2, 0), (-1, 1), (0, 1, 2)])
def test_reduce_is_row_major_with_the_initial_value_first(axes):
    x = np.random.default_rng(1).integers(0, 3, (3, 2, 4), np.int32) * np.arange(24, dtype=np.int32).reshape(
        3, 2, 4
    )
    merged = sorted(np.atleast_1d(np.array(axes, int)) % 3)
    rows = np.moveaxis(x, merged, range(len(merged)))
    expected = np.full(rows.shape[len(merged) :], 99, np.int32)
    for row in rows.reshape(-1, *expected.shape):
        expected = np.where(row != 0, row, expected)
    assert_close(run_securely(lambda x: sk.hlo.reduce(last_nonzero, x, 99, axes), x), expected)


def test_empty_axes_give_the_initial_value():
    def reductions(x):
        return (
            x.sum(1),
            x.prod(1),
            x.max(1, initial=-3),
            (x > 0).all(1),
            (x > 0).any(1),
            x.T.max(1),
            x.T.argmax(1),
        )

    assert_matches_jax(reductions, np.zeros((2, 0), np.float32))
    assert_close(
        run_securely(lambda x: sk.hlo.reduce(jnp.add, x, 7, 1), grid(0, 2, 0)), np.full(2, 7, np.float32)
    )


def random_operand(random, shape, dtype):
    """Few distinct values, so that there are ties; integers reach the ends of their range."""
    if dtype == np.bool_:
        return random.random(shape) < 0.3
    if dtype == np.float32:
        return random.choice(np.float32([-1e13, -2.5, -(2**-18), 0, 2**-18, 2.5, 1e13]), shape)
    limits = np.iinfo(dtype)
    return random.choice(
        np.array([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max], dtype), shape
    )


@every_protocol
@pytest.mark.parametrize("seed", range(10))
def test_extremes_match_jax(options, seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.choice([1, 2, 3, 5, 17], random.integers(1, 4)))
    x = random_operand(random, shape, [np.float32, np.int32, np.uint8, np.bool_, np.int16][seed % 5])
    axes = tuple(np.flatnonzero(random.random(len(shape)) < 0.6).tolist())
    axis = int(random.integers(len(shape)))

    def reductions(x):
        return x.max(axes), x.min(axes), x.argmax(axis), x.argmin(axis), x.argmax(), x.any(axes), x.all(axes)

    assert_matches_jax(reductions, x, rtol=0, atol=0, network=["wan", "lan"][seed % 2], **options)


@pytest.mark.parametrize("network", ["wan", "lan", sk.Network(0, 1e6), sk.Network(1, 1e12)], ids=str)
def test_every_fan_in_finds_the_first_maximum(network):
    x = grid(2, 3, 301, step=1)
    assert_matches_jax(lambda x: (x.max(1), x.argmax(1), (x < 3).all(1)), x, network=network)


def test_the_network_decides_between_rounds_and_bytes():
    x = jax.ShapeDtypeStruct((50, 512), np.float32)
    far, near = (
        fixed.cost(lambda x: x.max(1), x, network=network) for network in ("wan", sk.Network(0, 1e6))
    )
    assert far.rounds < near.rounds
    assert far.bytes > near.bytes


def test_max_and_argmax_share_their_comparisons():
    x = jax.ShapeDtypeStruct((20, 100), np.float32)
    both, alone = fixed.cost(lambda x: (x.max(1), x.argmax(1)), x), fixed.cost(lambda x: x.argmax(1), x)
    assert both.rounds == alone.rounds
    assert both.bytes < 1.05 * alone.bytes


@every_protocol
def test_sums_products_and_general_reducers(options):
    def reductions(x, n):
        pair = lax.reduce(
            (x, n), (np.float32(0), np.int32(1)), lambda a, b: (a[0] + b[0], a[1] * b[1]), (0, 2)
        )
        parity = lax.reduce(n > 0, False, lax.bitwise_xor, (1,))
        return x.sum((0, 2)), x.prod(1), n.sum(), n.prod(2), x.mean(0), pair, parity

    integers = np.random.default_rng(3).integers(-(2**31), 2**31, (2, 5, 3), np.int32)
    assert_matches_jax(reductions, grid(3, 2, 5, 3), integers, **options)
