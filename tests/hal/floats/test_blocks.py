"""Large matrix products of floats, and the steps between them: JAX's answer, or else `PrecisionError`."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

import spu_kernels as sk
from benchmarks.yardstick.workloads import WORKLOADS, max_pool
from spu_kernels.versions import enable_x64
from tests.hal.floats import chains
from tests.support import assert_close, assert_matches_jax, grid, run_securely

X, W, V, B = grid(0, 20, 24), grid(1, 24, 24), grid(2, 24, 16), grid(3, 24)
WIDE = np.float32(np.geomspace(1e-9, 1e9, 24))


def network(x, w, b, v):
    return jax.nn.relu(x @ w + b) @ v


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def in_float64(function, *args):
    with enable_x64(True):
        results = function(*(jnp.asarray(x, float) for x in args))
        return jax.tree.map(
            lambda x: np.asarray(x, {"f": np.float32, "i": np.int32, "b": bool}[x.dtype.kind]), results
        )


def assert_right(function, *args, rtol=2e-6, atol=0.0, **options):
    actual = run_securely(function, *args, check=False, **options)
    assert_close(actual, in_float64(function, *args), rtol, atol)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ring": 128},
        {"protocol": "plain"},
        {"exact_truncation": True},
        {"parties": ("alice", "bob", "carol", "dave"), "helper": "bob"},
        pytest.param({"protocol": "two_party"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_each_entry_of_a_network_is_rounded_once(options):
    assert_right(lambda x, w, b, v: network(-abs(x), w, b, v), X, W, B, V, rtol=2e-7, **options)


def test_the_observer_follows_blocks():
    assert_matches_jax(lambda *args: sk.fixed(network(*args)), X, W, B, V)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (jnp.matmul, (X * WIDE, V / WIDE[:, None])),
        (lambda x: x.T @ x, (X * WIDE,)),
        (lambda x, w, v: layer_norm(x @ w) @ v, (W * WIDE[:, None], W, V)),
        (lambda x, w: x @ w > 0, (W * WIDE[:, None], W * WIDE)),
        (lambda z, groups: jnp.log(jnp.exp(z) @ groups), (np.float32(-45 * (W > 0)), np.eye(24, dtype="f"))),
        (lambda x, v: layer_norm(x.T).T @ v, (X * WIDE, V)),
    ],
    ids=["inner units", "outer units", "layer norm", "signs", "logarithm", "standardised"],
)
def test_numbers_far_apart_keep_their_digits(function, args):
    assert_right(function, *args, rtol=1e-3)


@pytest.mark.parametrize(
    "end", [lambda y: y, lambda y: y > 0, lambda y: y.argmax(1), lambda y: (y * y).sum(0)]
)
def test_an_entry_that_is_lost_is_an_error_and_highest_precision_keeps_it(end):
    x, v = (
        np.float32(np.where(np.arange(24), abs(X) * 1e-18, 1e18)),
        np.float32(V * (np.arange(24) > 0)[:, None]),
    )
    with pytest.raises(sk.PrecisionError, match="highest"):
        sk.secure(lambda x, w, v: end(x @ w @ v), check=False)(x, np.eye(24, dtype="f"), v * 1e10)
    with jax.default_matmul_precision("float32"):
        assert_right(lambda x, v: end(x @ v), x, v * 1e10, rtol=1e-4)


def test_zeros_and_cancellations_are_no_error():
    x, w, v = (np.round(each) for each in (X, W, V))
    x[3], w[:, 5] = 0, 0

    def function(x, w, v):
        hidden = x @ w
        return (
            ((hidden @ v - x @ (w @ v)) ** 2).sum(),
            hidden @ v,
            hidden > 0,
            (hidden - hidden) @ v,
            jax.nn.relu(-hidden * hidden) @ v,
        )

    assert_right(function, x, w, v, rtol=0)


def _above_its_minimum(h):
    gaps = h - h.min(1, keepdims=True)
    return gaps == 0, gaps < 0, h - jnp.maximum(h, -1) > 0, h - jnp.floor(h) < 0, jnp.floor(gaps.sum())


_GELU_SLOPE = jax.grad(lambda h: (jax.nn.gelu(jax.nn.relu(h) @ W) @ V).sum())
_MASK = np.tri(20, 24, dtype=bool)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        _above_its_minimum,
        lambda h: ((h[:, None] - h[None]) ** 2).sum(-1),
        lambda h: (h * (np.arange(24) > 0) + B).var(0),
        lambda h: jnp.cov(h.at[:, 0].set(0.1).T),
        lambda h: _GELU_SLOPE(h / 8),
        lambda h: (jnp.round(h) @ np.round(W)) / 10 - 2 > 0,
        lambda h: jax.nn.sigmoid(h + jnp.where(_MASK, 0, -1e30)),
        lambda h: jax.nn.relu(h + jnp.where(_MASK, 0, -jnp.inf)) @ V,
        lambda h: (1 / -(h * 0 @ V), (-(h * 0 @ V)).sum()),
        lambda h: jnp.pad(jnp.zeros((18, 24)), ((1, 1), (0, 0)), constant_values=h.sum()) @ V,
    ],
    ids=["minimum", "distances", "variance", "covariance", "GELU", "tenths", "mask", "-inf", "-0", "padding"],
)
def test_what_cancels_or_ties_in_floats_does_so_after_a_product(function):
    x, w = np.float32(X / 3), np.float32(W / 3)
    assert_right(lambda x, w: function(x @ w), x, w, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("steps", range(8, 13))
def test_a_block_cancels_its_own_negative_wherever_its_chain_ends(steps):
    """As in the derivative of a tanh that has levelled off."""

    def function(x, w, signs):
        a = x @ w
        for _ in range(steps):
            a = a * signs
        return (a + a * signs) @ w

    assert_right(function, np.float32(X / 3), np.float32(W / 7), -np.ones_like(X), rtol=0)


@pytest.mark.slow
def test_a_gate_that_is_shut_has_no_gradient():
    def loss(b, x, w):
        for _ in range(2):
            x = x + jax.nn.gelu(x @ w + b) @ w.T
        return (x**2).mean()

    b = np.float32(np.where(np.arange(64) == 3, -1e4, grid(1, 64) / 30))
    assert_right(
        jax.grad(loss), b, np.float32(grid(2, 8, 64) / 3), np.float32(grid(3, 64, 64) / 24), atol=1e-5
    )


def test_a_tiny_maximum_is_not_taken_for_zero():
    x = np.zeros((20, 24), np.float32)
    x[:, 23], x[:, 7] = 2.0**50, 2.0 ** -np.arange(40, 60)
    with sk.simulate(check=False) as mpc:
        shared = mpc.input("alice", lambda: (x, np.eye(24, dtype="f")))
        function = jax.jit(lambda x, w: lax.reduce_window(x @ w, -jnp.inf, lax.max, (1, 8), (1, 8), "VALID"))
        for row in range(20):
            with pytest.raises(sk.PrecisionError):
                mpc.reveal(mpc.run(function, shared[0][np.full(20, row)], shared[1]))


def test_an_owner_flushes_subnormal_numbers_as_the_shares_do():
    assert not sk.secure(lambda x, w: x * 1e30 @ w, check=False)(np.float32(X * 1e-40), W).any()


def test_what_is_left_of_a_cancellation_does_not_show_the_size_of_its_block():
    """It has all its digits or none, so its last place says nothing of the terms that cancelled."""
    x, v = np.zeros((2, 64, 64), np.float32)
    x[:, 0], x[:, 1], x[:, 2], v[:3] = 2.0 ** np.arange(60, 124), -(2.0 ** np.arange(60, 124)), 1 / 3, 1
    assert set(sk.secure(jnp.matmul, check=False)(x, v).ravel()) == {np.float32(1 / 3), 0}


def test_nan_stays_in_its_rows_and_an_infinity_that_goes_on_is_an_error():
    x = X.copy()
    x[2, 3] = np.nan
    assert_right(network, x, W, B, V)
    x[4, 0] = np.inf
    with pytest.raises(sk.PrecisionError, match="infinity"):
        sk.secure(network, check=False)(x, W, B, V)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e-25, 1e-3, 1.0, 30.0, 1e7, 1e25])
def test_a_function_that_levels_off_takes_a_block_of_any_size(size):
    """The rows differ in size too. Sums of whole numbers are exact, so each result has all its digits."""
    x, w = np.round(X) * np.float32(size * 2.0 ** np.arange(-10, 10))[:, None], np.round(W) / 16
    x = np.float32(np.sign(x) * np.exp2(np.round(np.log2(abs(x) + 1e-37))))
    x, w = (
        (abs(x), abs(w) * np.float32(-1) ** np.arange(24, dtype="f")) if size > 1e19 else (x, w)
    )  # none cancels
    x[1, 1], x[2], identity = np.nan, 0, np.eye(24, dtype="f")
    gelu, logistic = run_securely(
        lambda x, w, eye: (jax.nn.gelu(x @ w) @ eye, jax.nn.sigmoid(x @ w)), x, w, identity, check=False
    )
    z = x.astype(float) @ w
    assert_close(logistic, np.float32(special.expit(z)), 3e-7, 2.0**-126)
    np.testing.assert_allclose(
        gelu / (abs(z) + 1e-37), in_float64(jax.nn.gelu, z) / (abs(z) + 1e-37), atol=2e-7
    )


def test_the_tail_of_a_gate_is_not_taken_for_lost_digits():
    """Its curve is all but zero there, and the sums before it leave no term that counts as large."""

    def function(x, w, b):
        hidden = jax.nn.gelu(jax.nn.relu(x @ w + b) @ w + b + b - 5.2)
        return hidden, hidden @ w

    assert_right(function, grid(9, 200, 24), np.float32(W / 16), np.float32(B / 16), atol=1e-5)


def convolve(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@pytest.mark.slow
def test_a_pool_gives_ties_to_the_first():
    """Flat regions tie, after mantissas have been rounded at random."""
    image = np.float32(np.kron(grid(4, 2, 2, 2, 1) > 0, np.full((1, 6, 6, 1), 0.1)))

    def loss(x, first, second):
        hidden = jax.nn.relu(convolve(x, first) * 0.3 + 0.7)
        return max_pool(convolve(hidden * 0.1, second) * 0.7, 3, 2, "SAME").sum()

    arguments = image, grid(5, 3, 3, 1, 4), grid(6, 3, 3, 4, 3)
    actual = run_securely(jax.grad(loss), *arguments, check=False)
    assert_close(actual, jax.grad(loss)(*arguments), 1e-5, 1e-6)


def test_an_entry_equals_the_maximum_that_it_is():
    def peaks(x, kernel):
        y = convolve(x, kernel) * 0.3
        return y == max_pool(y, 3, 1, "SAME"), jax.grad(lambda y: jnp.maximum(y, 0).sum())(y)

    assert_right(peaks, np.float32(grid(7, 2, 10, 10, 2) / 3), grid(8, 3, 3, 2, 4))


@pytest.mark.slow
def test_a_deep_network_is_made_again_before_it_sinks_too_far():
    def deep(x, w):
        for _ in range(12):
            x = jax.nn.relu(x @ w)
        return x

    assert_right(deep, X, W, rtol=1e-4, atol=1e-6 * np.abs(deep(X, W)).max())


def _block_of_a_transformer(x, w, b):
    for _ in range(2):
        x = x + jax.nn.gelu(layer_norm(x) @ w + b) @ w + b
    return layer_norm(x[-1]) @ w


@pytest.mark.slow
def test_a_residual_is_made_again_before_it_is_normalised():
    assert_right(_block_of_a_transformer, X, np.float32(W / 5), B, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("data", ["real units", "symmetric", "no signal"])
def test_gradient_descent_takes_columns_far_apart_and_gradients_that_vanish(data):
    x, units = np.round(grid(10, 1000, 12)), np.float32(np.geomspace(1e-6, 1e6, 12) ** (data == "real units"))
    y = np.float32(x @ grid(11, 12) > 0)
    if data != "real units":
        x[500:] = x[:500] * np.where(np.arange(12) < 6 * (data == "symmetric"), -1, 1)
        y[500:] = y[:500] if data == "symmetric" else 1 - y[:500]

    def fit(x, y, units):
        def step(state, _):
            velocity = 0.5 * state[1] + x.T @ (x @ state[0] - y) / len(y)
            return (state[0] - 0.03 * velocity / units**2, velocity), None

        return lax.scan(step, (jnp.zeros(12), jnp.zeros(12)), length=10)[0][0] * units

    assert_right(fit, x * units, y, units, rtol=1e-4, atol=1e-7)


def test_an_owner_aligns_what_it_shared_and_not_what_its_array_later_holds():
    x = X.copy()
    with sk.simulate(check=False) as mpc:
        shared, w = mpc.input("carol", lambda: x), mpc.input("bob", lambda: W)
        x[:] = 0
        function = jax.jit(lambda x, w: x / 3 @ w)
        costs = []
        for operand in (shared[2:], mpc.run(jnp.negative, mpc.run(jnp.negative, shared[2:]))):
            before = mpc.traffic
            result = mpc.run(function, operand, w)
            costs.append((mpc.traffic - before).rounds)
            assert_close(mpc.reveal(result), function(X[2:], W), 1e-5, 1e-5)
    assert costs[0] + 5 < costs[1]


@pytest.mark.slow
def test_a_prepared_run_aligns_on_shares():
    function = jax.jit(network)
    with sk.simulate(check=False) as mpc:
        weights = mpc.input("bob", lambda: (W, B, V))
        mpc.prepare(function, jax.ShapeDtypeStruct(X.shape, X.dtype), *weights)
        x, before = mpc.input("alice", lambda: X), mpc.traffic
        result = mpc.run(function, x, *weights)
        assert (mpc.traffic - before).rounds == sk.cost(function, X, W, B, V, prepared=True).rounds
        assert_close(mpc.reveal(result), in_float64(network, X, W, B, V), 2e-7, 0)


@pytest.mark.slow
@pytest.mark.parametrize("length", [5_000, 300_000, 600_000])
def test_a_long_inner_axis_has_narrower_limbs_and_wider_counts(length):
    x = np.float32([np.full(length, 0.999), np.arange(length) % 2 * 2 - 1, np.zeros(length)])
    assert_right(lambda x: x @ x.T, x, rtol=2e-7)


@pytest.mark.slow
def test_an_input_is_aligned_inside_a_rolled_loop_and_in_tiles():
    def power(x, w):
        return lax.while_loop(lambda s: sk.reveal(s[0]) < 2, lambda s: (s[0] + 1, s[1] @ w), (0, x))[1]

    assert_close(sk.secure(power, check=False)(X, W), X @ W @ W, 1e-5, 1e-4)
    tall = grid(9, 3000, 24)
    assert_close(sk.secure(jnp.matmul, check=False, memory=24 << 20)(tall, V), tall @ V, 1e-5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rounds", "megabytes"),
    [
        ("matmul", 12, 152),
        ("cnn_training_step", 119, 203),
        ("transformer_block", 170, 117),
        ("logistic_regression", 378, 66),
    ],
)
def test_cost(name, rounds, megabytes):
    function, args = WORKLOADS[name]()
    cost = sk.cost(function, *args)
    assert cost.rounds <= rounds and cost.bytes <= megabytes * 1e6


@pytest.mark.parametrize(
    "seeds",
    [
        range(2),
        pytest.param(range(2, 16), marks=pytest.mark.slow),
        pytest.param(range(16, 300), marks=[pytest.mark.slow, pytest.mark.thorough]),
    ],
    ids=str,
)
def test_no_random_chain_is_silently_wrong(seeds):
    counts = sum((chains.outcomes(seed, 10) for seed in seeds), Counter())
    assert not counts["wrong"] and counts["refused"] <= counts.total() / 5
    ordinary = "even", "whole numbers", "zero lines"
    assert all(chains.outcomes(seed, 3, ordinary) == {"right": 3} for seed in seeds)
