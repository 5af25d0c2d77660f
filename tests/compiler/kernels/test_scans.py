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


def compose(first, second):
    return {"a": first["a"] * second["a"], "b": first["b"] * second["a"] + second["b"]}


@pytest.mark.parametrize("length", [0, 1, 2, 3, 5, 8, 13, 33])
def test_scan_associative_keeps_order_in_few_calls(length):
    calls = []

    def counted(first, second):
        calls.append(len(first["a"][0]))
        return compose(first, second)

    rng = np.random.default_rng(length)
    elems = {
        "a": rng.integers(-3, 4, (2, length), np.int32),
        "b": rng.integers(9, size=(2, length), dtype=np.int32),
    }
    reverse = bool(length % 2)
    actual = jax.jit(lambda elems: sk.scan_associative(counted, elems, -1, reverse))(elems)
    assert_close(actual, jax.jit(lambda elems: lax.associative_scan(compose, elems, reverse, 1))(elems))
    assert len(calls) == math.ceil(math.log2(max(length, 1)))
    assert max(calls, default=0) <= length / 2


def test_scan_associative_of_matrices_on_shares():
    assert_matches_jax(lambda x: sk.scan_associative(jnp.matmul, x), grid(0, 7, 2, 2, scale=0.7))


def test_scan_associative_needs_one_length():
    with pytest.raises(ValueError, match="one length"):
        sk.scan_associative(compose, {"a": np.ones(3), "b": np.ones(4)})


@every_protocol
def test_cumulative_operations(options):
    def scans(x):
        return [
            operation(x, axis, reverse)
            for operation in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin)
            for axis, reverse in ((0, True), (1, False))
        ]

    assert_matches_jax(scans, grid(1, 3, 11, step=0.25), **options)


@pytest.mark.parametrize("network", ["wan", "lan"])
@pytest.mark.parametrize("shape", [(1,), (2,), (7,), (9, 2), (100, 3), (1025,), (37, 700), (0, 2)])
def test_running_maximum_of_any_length(shape, network):
    x = (
        grid(2, *shape, step=0.125)
        + np.linspace(0, 2, math.prod(shape), dtype=np.float16).reshape(shape) // 0.125 / 8
    )
    np.testing.assert_array_equal(run_securely(lax.cummax, x, network=network), np.maximum.accumulate(x))


def test_running_extremes_of_integers_and_infinities():
    def extremes(n, x):
        hidden = jnp.where(x > 0, x, -jnp.inf)
        return (
            lax.cummax(n * 3),
            lax.cummin(n),
            lax.cummin(n.astype(jnp.uint8)),
            lax.cummax(hidden),
            lax.cummin(hidden),
        )

    n = np.array([5, 2**30, -7, 2**31 - 1, -(2**31), 0, 9, 300, -1, 4], np.int32)
    assert_matches_jax(extremes, n, np.array([-1, -2, 1, -3, 2, 0.5], np.float32))


def test_cumsum_is_free():
    assert fixed.cost(jnp.cumsum, grid(0, 100)).bytes == 0


def test_running_maximum_takes_n_log_n_work():
    count = 2**14
    scan, once = (
        fixed.cost(f, jax.ShapeDtypeStruct((count,), np.float32)) for f in (lax.cummax, jax.nn.relu)
    )
    assert scan.rounds <= 4 * 14
    assert scan.bytes <= once.bytes * 14


def test_cumlogsumexp():
    def scans(x):
        return lax.cumlogsumexp(x, 1), lax.cumlogsumexp(jnp.where(x > 0, x, -jnp.inf), 1, reverse=True)

    assert_matches_jax(scans, grid(3, 3, 21, scale=30))


@pytest.mark.slow
def test_cumlogsumexp_of_many_equal_terms():
    assert_matches_jax(lax.cumlogsumexp, np.zeros(3000, np.float32))
