import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close, every_protocol, grid

INTEGERS = np.random.default_rng(0).integers(-9, 10, (7, 3), np.int32)
REALS = grid(0, 7, 3, step=0.125)
AT = np.array([2, 0, 2, -1, 9, 2, -8], np.int32)  # repeated, from the end, and out of range
STARTS = np.array([0, 4, 1, 1, 6], np.int32)  # segments that overlap, and empty ones


def last_nonzero(a, b):
    """Associative, but not commutative."""
    return jnp.where(b != 0, b, a)


ASSOCIATIVE = {
    "add": (jnp.frompyfunc(lambda a, b: b + a, 2, 1, identity=0), REALS),
    "multiply": (jnp.frompyfunc(lambda a, b: a * b, 2, 1), REALS),
    "max": (jnp.frompyfunc(lambda a, b: jnp.maximum(a, b), 2, 1), REALS),
    "min by where": (jnp.frompyfunc(lambda a, b: jnp.where(a > b, b, a), 2, 1), INTEGERS),
    "and": (jnp.frompyfunc(lambda a, b: a & b, 2, 1), INTEGERS > -7),
    "or": (jnp.frompyfunc(lambda a, b: jnp.logical_or(a, b), 2, 1), INTEGERS > 5),
    "xor": (jnp.frompyfunc(lambda a, b: a ^ b, 2, 1), INTEGERS.astype(np.int8)),
    "promised": (sk.frompyfunc(last_nonzero, 2, 1, associative=True), INTEGERS // 4),
}
SEQUENTIAL = {
    "digits": (jnp.frompyfunc(lambda a, b: 10 * a + b, 2, 1), INTEGERS),
    "subtract": (jnp.frompyfunc(lambda a, b: b - a, 2, 1), REALS),
    "two operations": (sk.frompyfunc(lambda a, b: jnp.maximum(a + b, 0), 2, 1), INTEGERS),
    "twice": (jnp.frompyfunc(lambda a, b: a + b + a, 2, 1), INTEGERS),
    "unequal weights": (jnp.frompyfunc(lambda a, b: a + 2 * b + 1, 2, 1), INTEGERS),
}
UFUNCS = ASSOCIATIVE | SEQUENTIAL
COMMON = ("max", "digits")


def every_method(ufunc, x, at, starts):
    return {
        "call": ufunc(x, x[0]),
        "outer": ufunc.outer(x[0], x[1]),
        "reduce": ufunc.reduce(x),
        "reduce where": ufunc.reduce(x, 1, initial=x[0, 0], where=x[::-1] > 0),
        "accumulate": ufunc.accumulate(x),
        "at": ufunc.at(x[:4], at, x, inplace=False),
        "at cells": ufunc.at(x, (at, at // 2), x[:, 0], inplace=False),
        "reduceat": ufunc.reduceat(x, starts),
    }


@pytest.mark.parametrize(
    "name", [name if name in COMMON else pytest.param(name, marks=pytest.mark.slow) for name in UFUNCS]
)
@pytest.mark.one_in(3)
def test_every_method_with_public_and_secret_indices(name):
    ufunc, x = UFUNCS[name]

    def both(x, at, starts):
        return every_method(ufunc, x, at, starts), every_method(ufunc, x, AT, STARTS)

    expected = jax.jit(lambda *args: every_method(ufunc, *args))(x, AT, STARTS)
    assert_close(run_securely(both, x, AT, STARTS), (expected, expected))


METHODS = {
    "reduce": lambda ufunc, x, at: ufunc.reduce(x),
    "reduce where": lambda ufunc, x, at: ufunc.reduce(x, initial=x[0], where=at > 0),
    "accumulate": lambda ufunc, x, at: ufunc.accumulate(x),
    "at": lambda ufunc, x, at: ufunc.at(x, np.arange(len(x)) % 2, x, inplace=False),
    "at secret": lambda ufunc, x, at: ufunc.at(x, at, x, inplace=False),
    "reduceat": lambda ufunc, x, at: ufunc.reduceat(x, np.array([0, 5, 9])),
    "reduceat secret": lambda ufunc, x, at: ufunc.reduceat(x, at[:3]),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "name", [name if name == "max" else pytest.param(name, marks=pytest.mark.slow) for name in ASSOCIATIVE]
)
def test_rounds_do_not_follow_the_length(name, method):
    ufunc, x = ASSOCIATIVE[name]
    x, at = jax.ShapeDtypeStruct((512,), x.dtype), jax.ShapeDtypeStruct((512,), np.int32)
    assert fixed.cost(lambda x, at: METHODS[method](ufunc, x, at), x, at).rounds < 128


def test_short_public_segments_cost_one_comparison_an_element():
    larger, x = ASSOCIATIVE["max"][0], jax.ShapeDtypeStruct((2000,), np.float32)
    slow = sk.Network(0, 1e6)
    cost = fixed.cost(lambda x: larger.reduceat(x, np.arange(0, 2000, 4)), x, network=slow)
    assert cost.bytes <= 1.5 * fixed.cost(jax.nn.relu, x, network=slow).bytes


@pytest.mark.parametrize("name", [pytest.param("max", marks=pytest.mark.slow), "promised"])
def test_reduceat_of_many_segments(name):
    ufunc, x = ASSOCIATIVE[name]
    x = np.tile(x, (3, 1)).T
    starts = np.array([*np.random.default_rng(1).integers(21, size=14), 0, 20, 20, 0], np.int32)
    actual = run_securely(lambda x, at: (ufunc.reduceat(x, at, 1), ufunc.reduceat(x, starts, 1)), x, starts)
    assert_close(actual, (ufunc.reduceat(x, starts, 1),) * 2)


@pytest.mark.slow
def test_reduceat_does_not_cost_its_elements_times_its_segments():
    larger, x = ASSOCIATIVE["max"][0], jax.ShapeDtypeStruct((20_000,), np.float32)
    cost = fixed.cost(larger.reduceat, x, jax.ShapeDtypeStruct((2000,), np.int32))
    assert cost.rounds < 150
    assert cost.bytes < 20_000 * 2000 * 8


def test_a_promise_changes_nothing_in_the_clear():
    def compose(a, b):
        return a + b + a * b

    def uses(ufunc, x):
        return jax.grad(lambda x: ufunc.accumulate(x).sum())(x), jax.vmap(ufunc.reduce)(x), ufunc(x, 2)

    promised, x = sk.frompyfunc(compose, 2, 1, associative=True), REALS[:3]
    expected = jax.jit(lambda x: uses(jnp.frompyfunc(compose, 2, 1), x))(x)
    assert_close(jax.device_get(jax.jit(lambda x: uses(promised, x))(x)), expected)
    assert_close(run_securely(lambda x: uses(promised, x), x), expected)
    assert_close(np.asarray(promised(x, x)), compose(x, x))


def test_a_promised_function_may_use_a_secret():
    def capped(x, cap):
        return sk.frompyfunc(lambda a, b: jnp.minimum(a + b, cap), 2, 1, associative=True).accumulate(x)

    assert_matches_jax(capped, np.abs(INTEGERS), np.int32(20))


def test_only_a_binary_function_can_be_associative():
    with pytest.raises(ValueError, match="nin=1"):
        sk.frompyfunc(jnp.negative, 1, 1, associative=True)


@every_protocol
def test_vectorize(options):
    def mix(row, matrix, power):
        return lax.cond(row[0] > 0, lambda: matrix @ row**power, lambda: -matrix[:, 0]), row.max()

    vectorized = jnp.vectorize(mix, excluded={2}, signature="(n),(m,n)->(m),()")
    assert_matches_jax(lambda x, w: vectorized(x, w, 2), grid(1, 4, 1, 3), grid(2, 5, 2, 3), **options)


def test_vectorize_masks_a_broadcast_operand_once():
    def scaled(x, w):
        return jnp.vectorize(jnp.dot, signature="(n),(n)->()")(x, jnp.broadcast_to(w @ w[0], (1, 64)))

    def extra(copies):
        x, w = jax.ShapeDtypeStruct((copies, 64), np.int32), jax.ShapeDtypeStruct((64, 8), np.int32)
        return (
            fixed.cost(lambda x, w: scaled(x, w) > 0, x, w).bytes
            - fixed.cost(lambda x, w: x @ w[:, 0] > 0, x, w).bytes
        )

    assert extra(512) == extra(64) <= 64 * 24
