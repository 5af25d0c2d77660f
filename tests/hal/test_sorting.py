"""Sorting, and what JAX builds from it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests import fixed
from tests.compiler.memory import peak_bytes
from tests.fixed import assert_matches_jax
from tests.support import assert_close, every_protocol, grid

NARROW_LINK = sk.Network(latency=0, bandwidth=1e3)  # makes even short rows shuffle
both_methods = pytest.mark.parametrize("network", ["wan", NARROW_LINK], ids=["all pairs", "shuffled"])


def sorts(x, k):
    return [
        jnp.sort(x),
        jnp.argsort(x, descending=True),
        lax.sort((k.T, x.T, x.T > 0, k.T * 3), dimension=0, num_keys=2),
        jnp.argsort(jnp.where(k > 0, x, -jnp.inf)),
        jnp.argsort(x > 0),
        lax.top_k(x, 3),
    ]


@both_methods
@every_protocol
def test_stable_sorts(network, options):
    x, k = grid(0, 2, 40, step=0.5), grid(1, 2, 40, scale=2).astype(np.int32)
    assert_matches_jax(sorts, x, k, rtol=0, atol=0, network=network, **options)


@both_methods
def test_keys_at_the_ends_of_their_range(network):
    def function(signed, unsigned, real):
        either_infinity = jnp.where(signed > 0, jnp.inf, jnp.where(signed < -5, -jnp.inf, 0)) + real
        return [jnp.argsort(key) for key in (signed, unsigned, signed * 3, real * 2.0**41, either_infinity)]

    signed = np.resize(np.array([2**31 - 1, -(2**31), 0, -1, 1, 2**30, -7], np.int32), 40)
    real = np.resize(np.array([7.5, -7.5, 0, 2.0**-18, -(2.0**-18), 1], np.float32), 40)
    assert_matches_jax(function, signed, signed.view(np.uint32), real, network=network, guard=False)


@both_methods
@pytest.mark.parametrize("ring", [64, 128])
def test_keys_as_wide_as_the_ring(network, ring):
    with enable_x64(True):
        keys = np.resize(np.array([2**63 - 1, -(2**63), 0, -1, 2**32, 2**32 - 1, -(2**32)]), 40)
        assert_matches_jax(
            lambda k, x: lax.sort((k, x), num_keys=2), keys, grid(2, 40), ring=ring, network=network
        )


def test_five_parties_with_exact_truncation():
    options = {"parties": tuple("abcde"), "helper": "c", "exact_truncation": True, "network": NARROW_LINK}
    assert_matches_jax(lambda x: lax.sort_key_val(x, x * x), grid(3, 60, step=0.5), **options)


@pytest.mark.parametrize("options", [{}, {"protocol": "plain"}], ids=["masked", "plain"])
def test_overflowed_keys_still_have_one_order(options):
    """Comparisons that contradicted one another would tell how far the keys had overflowed."""
    with fixed.simulate(check=False, guard=False, network=NARROW_LINK, **options) as mpc:
        keys = mpc.run(lambda x: x * 2.0**43, mpc.input("alice", lambda: grid(4, 100, scale=4)))
        first, second = (mpc.reveal(mpc.run(jnp.argsort, keys)) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_check_reports_an_overflowed_key():
    with pytest.raises(sk.RangeError, match="beyond the limit"):
        fixed.secure(lambda x: jnp.argsort(x * x))(np.float32([1, 1e5, 3]))


def test_public_keys_and_odd_shapes():
    clear = np.float32([1e-7, np.nan, 2e-7, -np.inf, 1e-7, 0, -0.0, np.nan])

    def function(x):
        return [
            lax.sort((clear, x), num_keys=1)[1],
            lax.sort((clear, x), num_keys=2)[1],
            lax.sort((sk.reveal(x > 0), -x, x), num_keys=2)[2],
            jnp.sort(x[:1]),
            jnp.argsort(x[:0]),
            jnp.sort(x.reshape(2, 4)[:0]),
            lax.top_k(x, 0),
            lax.top_k(x, 1),
            lax.top_k(x, 8),
        ]

    assert_matches_jax(function, grid(5, 8))


@pytest.mark.parametrize(("count", "k", "network"), [(1003, 5, "wan"), (500, 20, NARROW_LINK)])
def test_top_k_of_long_rows_with_ties(count, k, network):
    def function(x):
        masked = jnp.where(x > 2.5, x, -jnp.inf)
        return lax.top_k(x, k), lax.top_k(masked, k), lax.top_k(x.astype(jnp.int8) * 50, k)

    x = grid(6, 2, count, step=0.5)
    x[0, -1] = 9
    assert_matches_jax(function, x, network=network)


def test_approximate_top_k_is_exact():
    def function(x):
        return (
            lax.approx_max_k(x, 3, 0),
            lax.approx_min_k(x, 4),
            lax.approx_min_k(x, 2, aggregate_to_topk=False),
        )

    assert_matches_jax(function, np.random.default_rng(7).permutation(600).reshape(4, 150).astype(np.float32))


def test_statistics_and_sets():
    def function(x, k, q):
        return [
            jnp.median(x),
            jnp.median(x.reshape(3, 10), axis=1),
            jnp.quantile(x, jnp.array([0.1, 0.75])),
            jnp.quantile(x, q),
            jnp.unique(k, size=9, fill_value=-9, return_index=True, return_inverse=True, return_counts=True),
            jnp.nonzero(k, size=12),
            jnp.lexsort((x, k)),
            jax.grad(lambda x: jnp.sort(x) @ jnp.arange(30.0) + lax.top_k(x, 2)[0].sum())(x),
        ]

    assert_matches_jax(function, grid(8, 30), grid(9, 30, scale=2).astype(np.int32), np.float32(0.25))


@pytest.mark.parametrize(
    ("length", "count", "network"),
    [(9, 12, "wan"), (203, 4, NARROW_LINK), (300, 2000, "wan")],
    ids=["all pairs", "blocks", "merged"],
)
def test_searchsorted(length, count, network):
    def function(a, v):
        return [
            jnp.searchsorted(a, v),
            jnp.searchsorted(a, v.reshape(2, -1), side="right"),
            jax.vmap(jnp.searchsorted)(jnp.stack([a, a + 1]), v.reshape(2, -1)),
            jnp.digitize(v, jnp.array([-jnp.inf, -1, 0.3, 1, jnp.inf])),
        ]

    a, v = np.sort(grid(10, length, step=0.25)), grid(11, count, scale=2, step=0.25)
    assert_matches_jax(function, a, v, network=network)


def test_searchsorted_is_no_binary_search():
    assert fixed.cost(jnp.searchsorted, grid(0, 1000), grid(1, 100)).rounds <= 12


def test_a_function_merely_named_searchsorted_keeps_its_meaning():
    @jax.jit
    def searchsorted(a, v):
        return (a < v).astype(jnp.int32)

    assert_matches_jax(searchsorted, grid(0, 5), grid(1, 5))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["scan_unrolled", "sort", "compare_all"])
def test_other_methods_of_searching(method):
    a, v = np.sort(grid(10, 20, step=0.25)), grid(11, 8, step=0.25)
    assert_matches_jax(functools.partial(jnp.searchsorted, method=method), a, v)


def test_sorts_inside_loops_and_branches():
    def function(x):
        def step(carry, row):
            return lax.cond(row[0] > 0, jnp.sort, jnp.negative, carry + row), None

        return lax.scan(step, x[0], x)[0]

    assert_matches_jax(function, grid(12, 3, 40), network=NARROW_LINK)


@pytest.mark.parametrize("keys", [grid(13, 3000), np.zeros(3000, np.float32)], ids=["distinct", "equal"])
def test_a_long_sort_costs_about_its_estimate(keys):
    cost = fixed.cost(jnp.argsort, keys)
    with fixed.simulate() as mpc:
        x = mpc.input("alice", lambda: keys)
        before = mpc.traffic
        order = mpc.run(jnp.argsort, x)
        used = mpc.traffic - before
        assert_close(mpc.reveal(order), jnp.argsort(keys))
    assert cost.estimated
    assert (used.rounds, used.bytes) == pytest.approx((cost.rounds, cost.bytes), rel=0.25)


def test_short_sorts_and_top_k_have_an_exact_cost():
    short, best = (
        fixed.cost(jnp.sort, grid(0, 100)),
        fixed.cost(lambda x: lax.top_k(x, 5)[0], grid(0, 8, 1000)),
    )
    assert not (short.estimated or best.estimated)
    assert short.rounds <= 7
    assert best.rounds <= 45
    assert best.bytes < 3e6


@pytest.mark.slow
def test_a_million_values_fit_in_memory():
    script = """
        x = grid(0, 1_000_000)
        assert np.array_equal(sk.secure(jnp.sort)(x), np.sort(x))
    """
    assert peak_bytes(script) < 8 * 2**30
