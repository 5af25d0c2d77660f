"""Arithmetic, comparisons, selection, casts and shape operations."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close, every_protocol, grid

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def all_pairs(values, dtype):
    return np.array(list(itertools.product(values, values)), dtype).T


def comparisons(x, y):
    return x < y, x <= y, x > y, x >= y, x == y, x != y, jnp.maximum(x, y), jnp.minimum(x, y)


@every_protocol
def test_reals_compare_over_their_whole_range(options):
    x, y = all_pairs([-1.7e13, -1, -(2**-18), 0, 2**-18, 1, 1.7e13], np.float32)
    assert_matches_jax(lambda x, y: (comparisons(x, y), jnp.sign(x), abs(x)), x, y, rtol=0, atol=0, **options)


@pytest.mark.parametrize("ring", [64, 128])
@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.slow
def test_integers_wrap_and_compare_as_in_jax(dtype, ring):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, y = all_pairs([low, low + 1, 0, 1, high // 2, high // 2 + 1, high], dtype)

    def operations(x, y):
        return (
            comparisons(x, y),
            comparisons(x + y, x * y),
            x * y * y - x,
            -x,
            abs(x),
            jnp.sign(x),
            x < 1,
            x.max(),
        )

    with enable_x64(True):
        assert_matches_jax(operations, x, y, ring=ring)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_casts_between_integers(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, low + 1, 0, 1, 100, high - 1, high], dtype)
    with enable_x64(True):
        assert_matches_jax(lambda x: [((x + x).astype(to), x.astype(to) > 0) for to in [*INTEGERS, bool]], x)


@every_protocol
def test_reals_cast_towards_zero_and_saturate(options):
    x = np.float32([-1e12, -129, -128.5, -2, -1.5, -(2**-18), 0, 0.5, 1, 127.9, 255.5, 256, 2**31, 1e12])
    assert_matches_jax(lambda x: [x.astype(to) for to in [*INTEGERS[:6], bool]], x, **options)


@every_protocol
def test_booleans(options):
    def logic(a, b):
        chain = (a & b | ~a) & (a ^ b) & b | a
        return comparisons(a, b), chain, jnp.where(a, b, ~b), a + b, a * b, a * 2.5, a.astype(np.int8) - b

    assert_matches_jax(logic, *all_pairs([False, True], bool), **options)


@every_protocol
@pytest.mark.parametrize(
    "more", [{}, {"ring": 128}, {"exact_truncation": True}, {"fraction_bits": 22}], ids=str
)
def test_chains_of_products(options, more):
    def arithmetic(x, y, n):
        return (
            x * y * x * y - 3 * x,
            (x * y) * (x * y),
            -0.3 * x * y + 1e6,
            x * n,
            n * 0.1,
            (x * y + x) * (y > 0) / 7,
        )

    assert_matches_jax(
        arithmetic, grid(0, 40), grid(1, 40), np.arange(-20, 20, dtype=np.int32), **options, **more
    )


def test_products_round_to_a_neighbour_without_bias_and_never_wrap():
    random = np.random.default_rng(0)
    x, y = random.integers(-(2**31) + 2**8, 2**31 - 2**8, (2, 100_000))
    with enable_x64(True):
        rounded, floored = (
            fixed.secure(jnp.multiply, exact_truncation=exact, guard=False)(x / 2**18, y / 2**18) * 2**18
            for exact in (False, True)
        )
    np.testing.assert_array_equal(floored, x * y >> 18)
    assert set(np.unique(rounded - floored)) == {0, 1}
    assert abs(np.mean(rounded - floored - (x * y % 2**18) / 2**18)) < 0.01


@every_protocol
def test_a_public_factor_keeps_its_precision(options):
    def scalings(large, small):
        return (
            large * 1e-7,
            large / -3e9,
            small * 1e15,
            large * np.float32([1e-9, -2.5e-5, 0.999]),
            large * 1e-30,
        )

    large, small = np.float32([1.5e13, -4e11, 7e8]), np.float32([2**-18, -(2**-10), 0])
    assert_matches_jax(scalings, large, small, rtol=1e-6, atol=2**-17, **options)


@pytest.mark.parametrize("options", [{}, {"exact_truncation": True}, {"protocol": "plain"}], ids=str)
def test_exact_quotients_by_a_public_divisor_are_exact(options):
    multiples = np.arange(-50, 50, dtype=np.float32)
    assert_close(
        run_securely(lambda x: (x / 3, x / -7), multiples * 21, **options),
        (multiples * 7, multiples * -3),
        0,
        0,
    )


def test_constants_too_small_to_encode_still_compare():
    x = np.float32([-(2**-18), 0, 2**-18])
    assert_matches_jax(lambda x: [comparisons(x, c)[:6] for c in (1e-9, -1e-9, np.nan, np.inf, -1e30)], x)


def test_select_among_many():
    assert_matches_jax(
        lambda i, x: lax.select_n(i, x, -x, 2 * x, x + 1, 0 * x), np.arange(5, dtype=np.int32), grid(0, 5)
    )


@every_protocol
def test_shape_operations_are_free(options):
    def moves(x):
        return [
            x[::-1, 1:, None].squeeze(2).T.reshape(-1),
            jnp.concatenate([x, np.ones((1, 4), x.dtype), x[:0]]),
            lax.pad(x, x[0, 0], [(1, -1, 1), (-2, 2, 0)]),
            jnp.stack(jnp.split(x, 2, 1), -1),
            jnp.tile(x, (2, 1, 2)),
            jnp.broadcast_to(x[:, :1], (2, 3, 5)),
            jnp.roll(x, 1, 1),
            jnp.tril(x),
        ]

    for x in (grid(0, 3, 4), grid(0, 3, 4) > 0, np.arange(12, dtype=np.uint8).reshape(3, 4)):
        assert_matches_jax(moves, x, **options)
        assert fixed.cost(moves, x, **options).bytes == 0
    assert_matches_jax(lambda x: [y * y for y in moves(jax.nn.relu(x * x - 1))], grid(0, 3, 4), **options)


def test_independent_comparisons_share_their_rounds():
    arrays = [grid(i, *[(i + 1,), (2, i), (i, 1, 3)][i % 3]) for i in range(16)]
    assert (
        fixed.cost(lambda xs: [x > 0 for x in xs], arrays).rounds
        == fixed.cost(lambda x: x > 0, arrays[0]).rounds
    )


def test_narrow_values_compare_for_less():
    only_bytes_count = sk.Network(0, 1e6)
    wide, narrow = (
        fixed.cost(jnp.less, *np.zeros((2, 6400), dtype), network=only_bytes_count).bytes
        for dtype in (np.float32, np.int8)
    )
    assert narrow < wide / 4


def test_transformations_just_work():
    @jax.custom_jvp
    def doubled(x):
        return 2 * x

    doubled.defjvp(lambda primals, tangents: (doubled(*primals), 5 * tangents[0]))

    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))

    def loss(w, x):
        return jnp.sum(jax.checkpoint(lambda h: jax.nn.relu(h) * h)(doubled(clipped(x @ w))))

    assert_matches_jax(jax.jit(jax.vmap(jax.value_and_grad(loss), (None, 0))), grid(0, 3, 2), grid(1, 4, 3))
