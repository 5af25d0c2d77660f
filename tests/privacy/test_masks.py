"""Results under masks that chance would never draw, and the promise of `exact_truncation`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from protocols.runtime import streams
from tests import fixed
from tests.privacy.views import ring_elements
from tests.support import assert_close, grid

STEP = 2.0**-18
VALUES = np.array([0, STEP, -STEP, 0.5, -0.5, 1, -1, 3 + STEP, -3 - STEP, 15.25, -15.25], np.float32)
EDGES = [edge + offset for edge in (0, 2**18, 2**32, 2**62, 2**63, 3 * 2**62) for offset in (-1, 0, 1)]


def boundary_masks(encoded):
    """For each value, masks r such that r, or m = x + r, or m + 2^62, is at or beside a wrap."""
    return [[mask % 2**64 for edge in EDGES for mask in (edge, edge - int(x))] for x in encoded]


@pytest.fixture
def force(monkeypatch, watch):
    """`force(fill)` replaces all later draws by `fill(size)`; `force(None)` makes them random again."""
    watch.keeps_ledger = False
    sound = streams.Streams.draw

    def force(fill):
        monkeypatch.setattr(
            streams.Streams, "draw", (lambda *position: fill(position[-1])) if fill else sound
        )

    return force


LATER_DRAWS = {
    "random": None,
    "zeros": lambda size: np.zeros(size, np.uint8),
    "ones": lambda size: np.full(size, 255, np.uint8),
    "top bit": lambda size: np.full(-(-size // 8), 2**63, np.uint64).view(np.uint8)[:size],
}


@pytest.fixture(params=LATER_DRAWS.values(), ids=LATER_DRAWS)
def on_boundaries(request, force):
    def run(function, values, scale=2**18, **options):
        """Its results, and its argument: each value under each of its boundary masks."""
        masks = np.array(boundary_masks(values.astype(np.float64) * scale), np.uint64)
        x = np.broadcast_to(values[:, np.newaxis], masks.shape)
        with fixed.simulate(check=False, **options) as mpc:
            force(lambda _: masks.ravel().view(np.uint8))
            shared = mpc.input("alice", lambda: x)
            np.testing.assert_array_equal(shared._stored.shares[2][1], masks)
            force(request.param)
            return mpc.reveal(mpc.run(function, shared)), x

    return run


def comparisons(x):
    return x < 0, x <= 0, x == 0, x < 1, x + x > -1, jnp.maximum(x, 0), x.astype(jnp.int32)


def test_sign(on_boundaries):
    results, x = on_boundaries(comparisons, np.array([*VALUES, 2.0**42, -(2.0**42)], np.float32), guard=False)
    np.testing.assert_equal(results, jax.tree.map(np.asarray, jax.jit(comparisons)(x)))


def test_the_guard_passes_its_thresholds_under_any_mask(on_boundaries):
    results, x = on_boundaries(lambda x: x + x, np.array([*VALUES, 2.0**40 - 2**16, -(2.0**40)], np.float32))
    np.testing.assert_equal(results, x + x)


def scalings(x):
    return x * 0.25, x * 2.0**-18, x * x


@pytest.mark.parametrize("exact", [False, True])
def test_truncation(on_boundaries, exact):
    results, x = on_boundaries(scalings, VALUES, exact_truncation=exact)
    for result, real in zip(results, scalings(x.astype(np.float64))):
        floor, ceiling = (np.float32(side(real / STEP) * STEP) for side in (np.floor, np.ceil))
        assert np.all((result == floor) | ((result == ceiling) & (not exact)))


def test_truncation_at_the_ends_of_the_range(on_boundaries):
    result, x = on_boundaries(lambda x: x * 0.25, np.array([1.75e13, -1.75e13], np.float32))
    np.testing.assert_array_equal(result, x * 0.25)


def test_look_up(on_boundaries):
    table = np.arange(11, dtype=np.int32) ** 2
    result, index = on_boundaries(lambda at: jnp.asarray(table)[at], np.arange(11, dtype=np.int32), scale=1)
    np.testing.assert_array_equal(result, table[index])


def tabulated(x):
    size = jnp.abs(x) + 0.25
    return jnp.tanh(x), jnp.exp(-size), jnp.log(size), x / size, jnp.sqrt(size)


@pytest.mark.parametrize("parties", ["three", pytest.param("four", marks=pytest.mark.slow)])
def test_tabulated_functions(on_boundaries, parties):
    names = ("alice", "bob", "carol", "dave")[: 3 if parties == "three" else 4]
    results, x = on_boundaries(tabulated, VALUES, parties=names, helper="carol")
    assert_close(results, jax.jit(tabulated)(x), rtol=1e-4, atol=1e-4)


def positive(x):
    return jnp.abs(x) + 0.01


ROUNDED = {
    "functions": lambda x, y: (
        *(f(3 * x) for f in (jnp.exp, jnp.expm1, jnp.tanh, jax.nn.sigmoid, lax.erf, jnp.cbrt, jnp.cosh)),
        *(f(positive(x)) for f in (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt)),
        x / y,
        positive(x) ** y,
        x**3,
        jax.nn.softmax(x),
    ),
    "discrete": lambda x, y: (
        jnp.round(x * y * 9),
        (x * 9) % y,
        (x * 1e6).astype(jnp.int32) // (y * 99).astype(jnp.int32),
        jnp.argsort(x * y * 1e-4),
        jnp.argmax(x * 1e-5),
        jnp.cumprod(x[:9]),
    ),
    "arithmetic": lambda x, y: (
        x * y * 0.3 * y,
        x / 7,
        x @ y,
        x.mean(),
        x * y < y * x,
        (x * y).astype(jnp.int32),
    ),
}


@pytest.mark.parametrize("function", ROUNDED.values(), ids=ROUNDED)
@pytest.mark.parametrize("ring", [64, pytest.param(128, marks=pytest.mark.slow)])
def test_with_exact_truncation_no_result_depends_on_a_mask(function, ring):
    """Compares the ring elements, since float32 would hide their last bits."""
    x, y = grid(0, 200, step=STEP), grid(1, 200, step=STEP)

    def elements(**options):
        with fixed.simulate(ring=ring, check=False, **options) as mpc:
            results = jax.tree.leaves(mpc.run(function, *mpc.input("bob", lambda: (x, y))))
            return [ring_elements(mpc, result) for result in results]

    first, *others = (elements(exact_truncation=True) for _ in range(4))
    for other in others:
        assert [index for index, pair in enumerate(zip(first, other)) if not np.array_equal(*pair)] == []
    assert not all(map(np.array_equal, elements(), elements())), "without it, they do"
